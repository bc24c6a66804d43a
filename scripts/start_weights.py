"""Rebuild the bundled start weights from Pascal VOC 2007. The first of its two stages needs a GPU."""

import argparse
import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from drawn_objects import KINDS, add_scenes
from msgspec.structs import replace
from prepare_voc import SIZE, prepare
from safetensors.torch import load_file

import tightbox
from tightbox.architectures import architecture_for
from tightbox.model_file import BUNDLED_NAMES, WEIGHTS_FOLDER, encode_spec, read_spec
from tightbox.models.saving import save_network, write_tensors
from tightbox.training.batches import Request
from tightbox.training.feeding import batches_for
from tightbox.training.options import GIGABYTE, Options
from tightbox.training.plan import build_network, make_plan
from tightbox.training.shared_norms import live_norms

EVERY_STAGE = {
    "frozen_stride": 4,
    "frozen_depthwise": False,
    "class_rate": 1,
    "bvr_rest": 0,
    # Far smaller and more varied than VOC's own objects, since users' objects are often both.
    "least_zoom": 0.4,
    "most_zoom": 1.5,
    "color": 1.1,
    "mosaic": 0.6,
    "balance": 0.3,
    "rare_weight": 0,
    "least_visible": 0.6,
}
MAIN_STAGE = EVERY_STAGE | {
    "batch": 96,
    "rate": 4e-3,
    "backbone_rate": 0.12,
    "warmup_steps": 200,
    "frozen_norms": "none",
    "sharpness": 0,
    "calm": 0.08,
    "training_boxes": 20,
}
LAST_STAGE = EVERY_STAGE | {
    "batch": 8,
    "epochs": 2,
    "rate": 1.3e-3,
    "backbone_rate": 0.2,
    "least_zoom": 0.5,
    "sharpness": 1,  # or the weights depend on how the photos were scaled
    "calm": 0.2,
}
NORM_BATCH, NORM_BATCHES = 32, 16


def bundle(trained: Path, target: Path) -> None:
    """Keep VOC's classes alone. Store the matrices in half precision; a norm's statistics could leave its range."""
    spec = read_spec(trained)
    photographed = slice(sum(name not in KINDS for name in spec.names))
    classes = {"names": spec.names[photographed], "category_ids": spec.category_ids[photographed]}
    spec = replace(spec, architecture=architecture_for(spec.name), **classes)
    weights = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in load_file(trained).items()}
    weights |= {name: weights[name][photographed] for name in ("classify.weight", "classify.bias")}
    write_tensors(target, weights, encode_spec(spec))


@torch.no_grad()
def measure_norms(model: Path, photos: Path, target: Path) -> None:
    """The last stage freezes BatchNorm's statistics, so they must be those of its own pictures."""
    dataset = tightbox.read_dataset(photos, splits=["train"])
    options = Options(start=str(model), settings={key: str(value) for key, value in LAST_STAGE.items()})
    record = make_plan(options, dataset, dataset.splits["train"], torch.device("cpu"))
    network, batches = build_network(record).train(), batches_for(dataset.splits["train"], record, GIGABYTE)
    for norm in live_norms(network):
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean of all batches
    for number in range(NORM_BATCHES):
        network.losses(*batches[Request(range(number * NORM_BATCH, (number + 1) * NORM_BATCH), number % 2 == 0)])
    save_network(target, network, record.spec)


def finish(model: Path, photos: Path, run_folder: Path, target: Path) -> None:
    """The last stage, which is short enough for a CPU."""
    start = run_folder.with_suffix(".safetensors")
    measure_norms(model, photos, start)
    run = tightbox.train(photos, run_folder, start=start, settings=LAST_STAGE, overwrite=True)
    bundle(run.model_path, target)
    print(f"{target}\n{run.metrics}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc2007", type=Path, help="the VOC2007 folder of the trainval archive")
    parser.add_argument(
        "--work", type=Path, required=True, help="for the runs, and the scaled photos, which are reused"
    )
    parser.add_argument("--validation", type=Path, help="a COCO file that lists the images to hold out")
    parser.add_argument("--models", nargs="+", choices=BUNDLED_NAMES, default=BUNDLED_NAMES)
    parser.add_argument("--epochs", type=int, default=66, help="of the first stage")
    parser.add_argument("--scenes", type=int, default=2000, help="drawn ones, beside the photos")
    parser.add_argument("--workers", type=int, help="loader processes")
    parser.add_argument("--out", type=Path, default=WEIGHTS_FOLDER)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for folder in (args.work, args.out):
        folder.mkdir(parents=True, exist_ok=True)
    photos = args.work / f"photos-{args.validation.stem if args.validation else 'last'}"
    with TemporaryDirectory(dir=args.work) as scratch:
        mixed = Path(scratch) / "voc"
        if not photos.exists():
            prepare(args.voc2007, mixed, args.validation)
            mixed.rename(photos)
        shutil.copytree(photos, mixed)
        add_scenes(mixed / "train", args.scenes)
        for name in args.models:
            run = tightbox.train(
                mixed,
                args.work / f"{name}-main",
                model=name,
                start="backbone",
                size=SIZE.long_side,
                epochs=args.epochs,
                settings=MAIN_STAGE,
                workers=args.workers,
                cache_gb=4,
                overwrite=True,
            )
            halfway = args.work / f"{name}-main.safetensors"
            bundle(run.model_path, halfway)
            finish(halfway, photos, args.work / f"{name}-last", args.out / f"{name}.safetensors")


if __name__ == "__main__":
    main()
