"""Peak memory and time per step against the number of images and of loader workers. Linux only.

    python benchmarks/training_memory.py

Memory is the proportional set size of all the run's processes together, so that shared pages count once.
The image cache is off unless --cache-gb is given. Unknown options go to `tightbox train`.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from tightbox.training.drawn_shapes import draw_dataset

DRAWN = 500  # larger datasets link to these pictures under further names


def write_dataset(folder: Path, drawn: Path, count: int) -> None:
    coco = json.loads((drawn / "annotations.json").read_text())
    folder.mkdir(parents=True)
    images, annotations = [], []
    for offset in range(0, count, DRAWN):
        for image in coco["images"][: count - offset]:
            images.append(image | {"id": image["id"] + offset, "file_name": f"{offset}-{image['file_name']}"})
            os.link(drawn / image["file_name"], folder / images[-1]["file_name"])
        shifted = (box | {"image_id": box["image_id"] + offset} for box in coco["annotations"])
        annotations += [box for box in shifted if box["image_id"] <= count]
    numbered = [box | {"id": number} for number, box in enumerate(annotations, start=1)]
    (folder / "annotations.json").write_text(json.dumps(coco | {"images": images, "annotations": numbered}))


def megabytes(process: int) -> float:
    with suppress(OSError, IndexError):
        own = int(re.findall(r"^Pss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.M)[0]) / 1024
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return own + sum(megabytes(int(child)) for child in children)
    return 0


def measure(data: Path, out: Path, options: list[str]) -> tuple[float, float]:
    """The peak in MB, and the median milliseconds of a step."""
    command = [sys.executable, "-m", "tightbox", "train", str(data), "--out", str(out), "--no-val", *options]
    process, peak = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), 0.0
    while process.poll() is None:
        peak = max(peak, megabytes(process.pid))
        time.sleep(0.25)
    if process.returncode:
        sys.exit(process.communicate()[1])
    records = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    steps = [(b["seconds"] - a["seconds"]) / (b["step"] - a["step"]) for a, b in pairwise(records)]
    return peak, 1000 * statistics.median(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--cases", nargs="+", default=["1000:0", "10000:0", "10000:2", "10000:8"], metavar="IMAGES:WORKERS"
    )
    parser.add_argument("--minutes", default="0.35")
    parser.add_argument("--cache-gb", default="0")
    given, others = parser.parse_known_args()
    options = ["--size=384", f"--minutes={given.minutes}", f"--cache-gb={given.cache_gb}", *others]
    print(f"{'images':>7}{'workers':>9}{'peak MB':>9}{'ms a step':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        draw_dataset(Path(scratch), {"drawn": DRAWN})
        for number, case in enumerate(given.cases):
            images, workers = case.split(":")
            folder = Path(scratch) / str(number)
            write_dataset(folder / "train", Path(scratch) / "drawn", int(images))
            peak, step = measure(folder / "train", folder / "run", [f"--workers={workers}", *options])
            print(f"{images:>7}{workers:>9}{peak:9.0f}{step:11.0f}", flush=True)


if __name__ == "__main__":
    main()
