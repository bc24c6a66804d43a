"""Time the papers' models against MMDetection on a CPU, each side in turn, and BVR against its bases.

python benchmarks/paper_speed.py PHOTO --peer MMDET_PYTHON mmdet_peer.py --train --export onnx
python benchmarks/paper_speed.py PHOTO --peer MMDET_PYTHON mmdet_peer.py --busy
python benchmarks/paper_speed.py PHOTO --bvr retinanet fcos atss faster-rcnn

The peer's script times one model, and leaves its checkpoint, input and detections in a folder. We import that
checkpoint, so both sides run the same weights.
"""

import argparse
import json
import logging
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mmdetection_parity import share_matched
from PIL import Image
from workloads import THRESHOLD, still_recipe, training_batch, untrained

import tightbox
from tightbox.inference import Model
from tightbox.models.backend import TorchBackend
from tightbox.models.saving import load_network
from tightbox.training.trainer import Trainer

MODELS = ("retinanet-sabl", "faster-rcnn-sabl", "cascade-rcnn-sabl")
SIZE, TRAINING_SIZE, TRAINING_IMAGES = (1333, 800), (640, 384), 2  # the peer's
CPU = torch.device("cpu")


def median_seconds(works: Sequence[Callable[[], object]], runs: int) -> list[float]:
    """Of each work, taking turns, after one round to warm up."""

    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    rounds = [[seconds(work) for work in works] for _ in range(runs + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def time_prediction(model_file: Path, answers: Path, runs: int) -> tuple[float, str]:
    model, image = tightbox.load(model_file, device="cpu"), np.array(Image.open(answers.with_name("input.png")))
    found = []
    (seconds,) = median_seconds([lambda: found.append(model.predict(image, 0.0))], runs)
    return seconds, f"{share_matched(answers, found[-1]):.0%} of {len(found[-1])}"


def time_training(model_file: Path, image: Path, runs: int) -> float:
    network, spec = load_network(model_file)
    batch = training_batch(np.array(Image.open(image).resize(TRAINING_SIZE)), TRAINING_IMAGES)
    trainer = Trainer(network, still_recipe(spec), TRAINING_IMAGES, CPU)
    (seconds,) = median_seconds([partial(trainer.step, batch, 0.5)], runs)
    assert not trainer.faults, "skipped steps do less work"
    return seconds


def against_peer(name: str, options: argparse.Namespace, folder: Path) -> dict[str, float]:
    """Print one model's rows, and return their ratios."""
    flags = [f"--{flag}" for flag in ("busy", "train") if getattr(options, flag)]
    command = [*options.peer, name, options.photo, folder, f"--runs={options.runs}", *flags]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    model_file, answers, ratios = folder / "model.safetensors", folder / f"{name}.json", {}
    tightbox.import_checkpoint(folder / f"{name}.pth", model_file)

    def report(work: str, theirs: float, ours: float, matched: str = "") -> None:
        ratios[work] = theirs / ours
        print(f"| {name} | {work} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f}x | {matched} |", flush=True)

    report("predict", peer["predict_seconds"], *time_prediction(model_file, answers, options.runs))
    if options.train:
        report("train", peer["train_step_seconds"], time_training(model_file, folder / "input.png", options.runs))
    for suffix in options.export:
        tightbox.export(model_file, exported := folder / f"model.{suffix}")
        report(f"predict .{suffix}", peer["predict_seconds"], *time_prediction(exported, answers, options.runs))
    return ratios


def cost_of_bvr(base: str, image: np.ndarray, runs: int) -> str:
    works = []
    for name in (base, f"{base}-bvr"):
        network, spec = untrained(name, image, CPU)
        works.append(partial(Model(TorchBackend(network, CPU), spec).predict, image, THRESHOLD))
    plain, enriched = median_seconds(works, runs)
    return f"| {base} | {plain:.2f} | {enriched:.2f} | {enriched / plain - 1:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--peer", nargs=2, metavar=("PYTHON", "SCRIPT"))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--busy", action="store_true", help="let three times as many candidates pass")
    parser.add_argument("--train", action="store_true", help="also time a training step")
    parser.add_argument("--export", nargs="+", default=[], choices=("onnx", "xml"), help="also time these exports")
    parser.add_argument("--bvr", nargs="+", default=[], metavar="BASE", help="time these with and without BVR")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if not (options.peer or options.bvr):
        parser.error("give --peer, --bvr or both")
    logging.disable(logging.WARNING)
    if options.peer:
        print("| Model | Work | MMDetection, s | Ours, s | Ratio | Boxes matched |\n|---|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as folder:
            ratios = [against_peer(name, options, Path(folder)) for name in options.models]
        for work in ratios[0]:
            print(f"| Geometric mean | {work} | | | {statistics.geometric_mean(one[work] for one in ratios):.2f}x | |")
    if options.bvr:
        print("\n| Base | Alone, s | With BVR, s | Added |\n|---|---|---|---|")
        image = np.array(Image.open(options.photo).convert("RGB").resize(SIZE))
        for base in options.bvr:
            print(cost_of_bvr(base, image, options.runs), flush=True)


if __name__ == "__main__":
    main()
