"""Scale Pascal VOC 2007's trainval images to the COCO-format dataset that the start weights are trained on."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

from tightbox.datasets import Dataset, Sample, read_dataset
from tightbox.images import read_image
from tightbox.inference.resizing import fitted_size
from tightbox.spec import Preprocessing

SIZE = Preprocessing(long_side=384)
QUALITY = 70
HELD_OUT = 600


def write_split(voc: Dataset, samples: list[Sample], folder: Path) -> None:
    folder.mkdir(parents=True)
    images, annotations = [], []
    for sample in samples:
        height, width = fitted_size(sample.height, sample.width, SIZE)
        picture = Image.fromarray(read_image(sample.path)).resize((width, height), Image.Resampling.LANCZOS)
        picture.save(folder / sample.path.name, quality=QUALITY, optimize=True)
        number, objects = int(sample.path.stem), sample.objects
        images.append({"id": number, "file_name": sample.path.name, "width": width, "height": height})
        boxes = objects.exact_boxes * np.tile([width / sample.width, height / sample.height], 2)
        boxes[:, 2:] -= boxes[:, :2]
        for box, label, crowd in zip(boxes.round(2).tolist(), objects.labels.tolist(), objects.crowd, strict=True):
            place = {"id": len(annotations) + 1, "image_id": number, "category_id": voc.category_ids[label]}
            annotations.append({**place, "bbox": box, "iscrowd": int(crowd)})
    categories = [{"id": number, "name": name} for number, name in zip(voc.category_ids, voc.names, strict=True)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(coco), encoding="utf-8")


def prepare(voc2007: Path, out: Path, validation: Path | None) -> None:
    """`validation` is a COCO file that lists the images to hold out; without it, they are the last 600 of val."""
    voc = read_dataset(voc2007, voc_origin=1, splits=("train", "val"))
    samples = [*voc.splits["train"], *voc.splits["val"]]
    held = {sample.path.name for sample in samples[-HELD_OUT:]}
    if validation:
        held = {Path(image["file_name"]).name for image in json.loads(validation.read_bytes())["images"]}
    val = [sample for sample in samples if sample.path.name in held]
    # VOC has a few photos twice, under two names.
    val_photos = {sample.path.read_bytes() for sample in val}
    write_split(voc, [sample for sample in samples if sample.path.read_bytes() not in val_photos], out / "train")
    write_split(voc, val, out / "val")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc2007", type=Path, help="the VOC2007 folder of the trainval archive")
    parser.add_argument("out", type=Path)
    parser.add_argument("--validation", type=Path, help="a COCO file that lists the images to hold out")
    prepare(**vars(parser.parse_args()))
