"""How fast datasets load: `coco` against other loaders at train2017's size, `scaling` for each format."""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import label_files

LOADERS = {
    "tightbox": ("from tightbox import read_dataset as load", "len(data.splits['train'].truth.objects)"),
    "pycocotools": ("from pycocotools.coco import COCO as load", "len(data.anns)"),
    "hotcoco": ("from hotcoco import COCO as load", "len(data.get_ann_ids())"),
}
# VmHWM, because ru_maxrss starts from the peak of the parent process.
TIMED = """
import sys, time
{0}
start = time.perf_counter()
data = load(sys.argv[1])
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(seconds, int(peak) / 1024, {1})
"""


def write_coco(path, image_count, box_count):
    """The fields of the official file, with polygons of about its mean length."""
    rng = np.random.default_rng(0)
    outlines = [json.dumps((400 * rng.random(2 * rng.integers(6, 44))).round(2).tolist()) for _ in range(5000)]
    ids = (rng.permutation(5 * image_count)[:image_count] + 1).tolist()
    images = [
        {
            "license": 1,
            "file_name": f"{id:012d}.jpg",
            "coco_url": f"http://example.org/train2017/{id:012d}.jpg",
            "height": 480,
            "width": 640,
            "date_captured": "2013-11-14 11:18:45",
            "flickr_url": f"http://example.org/photos/{id:012d}_0123456789_z.jpg",
            "id": id,
        }
        for id in ids
    ]
    boxes = (rng.random((box_count, 4)) * [400, 280, 230, 190] + 1).round(2).tolist()
    owners, classes = rng.choice(ids, box_count).tolist(), rng.integers(1, 81, box_count).tolist()
    categories = [{"supercategory": "thing", "id": id, "name": f"class {id}"} for id in range(1, 81)]
    with path.open("w") as file:
        file.write(f'{{"info": {{}}, "licenses": [], "images": {json.dumps(images)}, "annotations": [')
        for row, (box, owner, category) in enumerate(zip(boxes, owners, classes, strict=True)):
            outline = outlines[row % len(outlines)].replace(" ", "")
            file.write(
                f'{"," * bool(row)}{{"segmentation": [{outline}], "area": {box[2] * box[3] * 0.6}, "iscrowd": 0, '
                f'"image_id": {owner}, "bbox": {box}, "category_id": {category}, "id": {row + 1}}}'
            )
        file.write(f'], "categories": {json.dumps(categories)}}}')
    return [image["file_name"] for image in images]


def link_images(folder, names, size):
    """Hard links, so that many images take no room."""
    folder.mkdir(exist_ok=True)
    for number, name in enumerate(names):
        if number % 10_000:
            os.link(folder / names[number - number % 10_000], folder / name)
        else:
            (folder / name).write_bytes(label_files.jpeg(size=size))


def time_loader(loader, path, repeats, box_count, title=None):
    command = [sys.executable, "-c", TIMED.format(*LOADERS[loader]), str(path)]
    runs = [subprocess.check_output(command, text=True).split()[-3:] for _ in range(repeats)]
    seconds, megabytes, boxes = np.array(runs, float).min(0)
    assert boxes == box_count
    print(f"{title or loader:<28}{seconds:7.2f} s{megabytes:8.0f} MB", flush=True)
    return seconds, megabytes


def compare_coco(folder, options):
    path = folder / "annotations" / "instances_train2017.json"
    path.parent.mkdir()
    names = write_coco(path, options.images, options.boxes)
    print(f"{options.images:,} images, {options.boxes:,} boxes, {path.stat().st_size / 1e6:.0f} MB")
    results = {loader: time_loader(loader, path, options.repeats, options.boxes) for loader in LOADERS}
    link_images(folder / "train2017", names, (640, 480))
    title = "tightbox, reading headers"
    results[title] = time_loader("tightbox", folder, options.repeats, options.boxes, title)
    for ours in ("tightbox", title):
        for peer in ("pycocotools", "hotcoco"):
            speed, memory = results[peer][0] / results[ours][0], results[ours][1] / results[peer][1]
            print(f"{ours} against {peer}: {speed:.1f}x as fast, in {memory:.2f} of the memory")


def measure_reading(folder, repeats):
    from tightbox import read_dataset

    seconds = []
    for _ in range(repeats):
        gc.collect()
        start = time.perf_counter()
        read_dataset(folder)
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    read_dataset(folder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak / 2**20


def compare_sizes(folder, options):
    print(f"{'':<14}{options.small:>8,} images{10 * options.small:>12,} images    time  memory")
    for format, export in label_files.EXPORTS.items():
        figures = []
        for count in (options.small, 10 * options.small):
            pictures = label_files.random_pictures(count, boxes=7)
            data = label_files.write(folder / f"{format}-{count}", export(pictures))
            link_images(data / "images", [p.name for p in pictures], (label_files.WIDTH, label_files.HEIGHT))
            figures.append(measure_reading(data, options.repeats))
        (t1, m1), (t2, m2) = figures
        print(f"{format:<13}{t1:6.3f} s{m1:5.1f} MB{t2:9.3f} s{m2:5.0f} MB{t2 / t1:7.1f}x{m2 / m1:7.1f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["coco", "scaling"])
    parser.add_argument("--images", type=int, default=118_000, help="coco: images in the file")
    parser.add_argument("--boxes", type=int, default=860_000, help="coco: boxes in the file")
    parser.add_argument("--small", type=int, default=1000, help="scaling: images in the smaller dataset")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs is reported")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"coco": compare_coco, "scaling": compare_sizes}[options.benchmark](Path(folder), options)


if __name__ == "__main__":
    main()
