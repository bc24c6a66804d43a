"""Rebuild the bundled start weights from Pascal VOC 2007. Meant for a GPU."""

import argparse
import logging
from pathlib import Path

from drawn_objects import KINDS, add_scenes
from msgspec.structs import replace
from prepare_voc import SIZE, prepare
from safetensors.torch import load_file

import tightbox
from tightbox.architectures import architecture_for
from tightbox.model_file import BUNDLED_NAMES, WEIGHTS_FOLDER, encode_spec, read_spec
from tightbox.models.saving import write_tensors

BATCH = 96
DRAWN_SCENES = 2000
SETTINGS = {
    "rate": 4e-3,
    "backbone_rate": 0.12,
    "warmup_steps": 200,
    "frozen_stride": 4,
    "frozen_norms": "none",
    "frozen_depthwise": False,
    # Far smaller and more varied than VOC's own objects, since users' objects are often both.
    "least_zoom": 0.4,
    "most_zoom": 1.5,
    "color": 1.1,
    "sharpness": 1.0,  # or the weights depend on how the photos were scaled
    "mosaic": 0.6,
    "balance": 0.3,
    "rare_weight": 0.0,
    "least_visible": 0.6,
    "calm": 0.08,
    "training_boxes": 20,
}


def bundle(trained: Path, target: Path) -> None:
    """Keep VOC's classes alone. Store the matrices in half precision; a norm's statistics could leave its range."""
    spec, photographed = read_spec(trained), slice(-len(KINDS))
    classes = {"names": spec.names[photographed], "category_ids": spec.category_ids[photographed]}
    spec = replace(spec, architecture=architecture_for(spec.name), **classes)
    weights = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in load_file(trained).items()}
    weights |= {name: weights[name][photographed] for name in ("classify.weight", "classify.bias")}
    write_tensors(target, weights, encode_spec(spec))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc2007", type=Path, help="the VOC2007 folder of the trainval archive")
    parser.add_argument(
        "--work", type=Path, required=True, help="for the scaled dataset, which is reused, and the runs"
    )
    parser.add_argument("--validation", type=Path, help="a COCO file that lists the images to hold out")
    parser.add_argument("--models", nargs="+", choices=BUNDLED_NAMES, default=BUNDLED_NAMES)
    parser.add_argument("--minutes", type=float, default=9.0, help="for each model")
    parser.add_argument("--workers", type=int, help="loader processes")
    parser.add_argument("--out", type=Path, default=WEIGHTS_FOLDER)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    data = args.work / "voc"
    if not data.exists():
        prepare(args.voc2007, data, args.validation)
        add_scenes(data / "train", DRAWN_SCENES)
    for name in args.models:
        run = tightbox.train(
            data,
            args.work / name,
            model=name,
            start="backbone",
            size=SIZE.long_side,
            minutes=args.minutes,
            batch=BATCH,
            settings=SETTINGS,
            workers=args.workers,
            cache_gb=4,
            overwrite=True,
        )
        bundle(run.model_path, args.out / f"{name}.safetensors")
        print(f"{name}: {run.images_seen} images seen\n{run.metrics}")


if __name__ == "__main__":
    main()
