"""Time scoring a results file, as whole processes, beside pycocotools and hotcoco's own loader.

python benchmarks/evaluation.py [--images 5000]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PEER = """
import sys
{imports}
truth = COCO(sys.argv[2])
run = COCOeval(truth, truth.loadRes(sys.argv[1]), "bbox")
run.evaluate(); run.accumulate(); run.summarize()
print('{{"AP": %r}}' % float(100 * run.stats[0]))
"""
COMMANDS = {
    "tightbox": ["-m", "tightbox", "evaluate", "--json"],
    "with report": ["-m", "tightbox", "evaluate", "--json", "--report", "report.html"],
    "hotcoco": ["-c", PEER.format(imports="from hotcoco import COCO, COCOeval")],
    "pycocotools": ["-c", PEER.format(imports="from pycocotools.coco import COCO; from pycocotools.cocoeval import *")],
}


def write_case(folder: Path, image_count: int) -> list[str]:
    """Like COCO's validation set: 80 classes, 7 objects and 100 detections an image."""
    random = np.random.default_rng(0)
    annotations: list[dict[str, object]] = []
    results = []
    for image in range(1, image_count + 1):
        boxes = np.hstack([random.uniform(0, 280, (7, 2)), random.uniform(8, 200, (7, 2))]).round(2)
        classes = random.choice(random.integers(1, 81, 3), 7)
        for box, category in zip(boxes.tolist(), classes.tolist(), strict=True):
            about = {"id": len(annotations) + 1, "image_id": image, "category_id": category}
            annotations.append({**about, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        near, errors = np.arange(100) % 7, np.linspace(0.03, 0.5, 100)
        guesses = np.abs(boxes[near] * random.normal(1, errors[:, None], (100, 4))).round(2)
        labels = np.where(random.random(100) < 0.8, classes[near], random.integers(1, 81, 100))
        scores = (random.uniform(0.3, 1, 100) * 0.03 / errors).round(5)
        for box, category, score in zip(guesses.tolist(), labels.tolist(), scores.tolist(), strict=True):
            results.append({"image_id": image, "category_id": category, "bbox": box, "score": score})
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(1, image_count + 1)]
    categories = [{"id": n, "name": f"class {n}"} for n in range(1, 81)]
    truth = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "truth").mkdir()
    paths = folder / "results.json", folder / "truth/val.json"
    for path, content in zip(paths, (results, truth), strict=True):
        path.write_text(json.dumps(content))
    return [str(path) for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    with tempfile.TemporaryDirectory() as folder:
        files = write_case(Path(folder), parser.parse_args().images)
        for name, command in COMMANDS.items():
            start = time.perf_counter()
            arguments = [sys.executable, *command, *files]
            done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
            seconds = time.perf_counter() - start
            print(f"{name:12} {seconds:6.2f} s   AP {json.loads(done.stdout.splitlines()[-1])['AP']:.6f}")


if __name__ == "__main__":
    main()
