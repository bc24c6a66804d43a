"""Test the papers' claims at small scale: narrow models, equal steps, two seeds.

python benchmarks/paper_claims.py DATA --out DIR [--jobs N] [--steps N]
python benchmarks/paper_claims.py DATA --out DIR --time-steps

Each result is written to DIR as it arrives, and a second call runs only what is missing.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tightbox
from tightbox.architectures import architecture_for, options_of, parse_settings

# Each model's gain in AP over its base on COCO: ResNet-50, except FCOS and ATSS (ResNeXt-101-DCN).
PAPER_GAINS = {
    "retinanet": None,
    "retinanet-sabl": 1.8,
    "retinanet-bvr": 2.9,
    "retinanet-sabl-bvr": None,
    "fcos": None,
    "fcos-bvr": 1.5,
    "atss": None,
    "atss-bvr": 2.0,
    "faster-rcnn": None,
    "faster-rcnn-sabl": 3.3,
    "faster-rcnn-bvr": 1.9,
    "faster-rcnn-sabl-bvr": None,
}
BACKBONE, SIZE, BATCH = "mobilenetv3_large_100.ra_in1k", 384, 4
RATE = 3e-3  # half the default, as these pyramids have no normalization
# Fewer regions and a smaller map suit the small images; the map still reaches across a whole one.
NARROW = {"width": 64, "proposals": 300, "samples": 128, "bvr.point_regions": 50, "bvr.map_size": 200}


def settings_for(name: str) -> dict[str, object]:
    known = {option.key for option in options_of(architecture_for(name))}
    return {key: value for key, value in NARROW.items() if key in known}


def run(name: str, seed: int, epochs: int, arguments: argparse.Namespace) -> None:
    """Train and score one model. A failure is printed and leaves the other runs going."""
    try:
        done = tightbox.train(
            arguments.data,
            arguments.out / f"{name}.{seed}",
            model=name,
            backbone=arguments.backbone,
            size=SIZE,
            epochs=epochs,
            batch=BATCH,
            seed=seed,
            settings=settings_for(name) | {"rate": RATE} | parse_settings(arguments.set),
            device=arguments.device,
            workers=0,
            precision="fp32",
            validate=False,
            overwrite=True,
        )
        summary = tightbox.evaluate(tightbox.load(done.model_path, device=arguments.device), arguments.data).summary
    except Exception:
        print(f"{name}, seed {seed}, failed:\n{traceback.format_exc()}", flush=True)
        return
    result = {key: summary[key] for key in ("AP", "AP75", "AP90")} | {"seconds": done.seconds}
    result_path(arguments.out, name, seed, epochs).write_text(json.dumps(result))
    print(name, seed, json.dumps(result), flush=True)


def result_path(out: Path, name: str, seed: int, epochs: int) -> Path:
    return out / f"{name}.seed{seed}.epochs{epochs}.json"


def table(out: Path, seeds: int, epochs: int) -> str:
    lines = ["| Model | Seeds | AP | AP75 | AP90 | Gain in AP | Paper's gain | Seconds |", "|---" * 8 + "|"]
    means: dict[str, float] = {}
    for name, claimed in PAPER_GAINS.items():
        paths = [result_path(out, name, seed, epochs) for seed in range(seeds)]
        if not (results := [json.loads(path.read_text()) for path in paths if path.exists()]):
            continue
        columns = {key: [result[key] for result in results] for key in results[0]}
        means[name], base = statistics.mean(columns["AP"]), name.replace("-sabl", "").replace("-bvr", "")
        cells = [
            name,
            str(len(results)),
            *(with_spread(columns[key]) for key in ("AP", "AP75", "AP90")),
            f"{means[name] - means[base]:+.1f}" if base != name and base in means else "",
            f"{claimed:+.1f}" if claimed else "",
            f"{statistics.mean(columns['seconds']):.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def with_spread(values: list[float]) -> str:
    """The mean, and half the range."""
    return f"{statistics.mean(values):.1f} ± {(max(values) - min(values)) / 2:.1f}"


def time_steps(arguments: argparse.Namespace, steps: int = 4) -> None:
    """Forward and backward passes on random pixels, with the backbone frozen as the default recipe has it."""
    import torch

    from tightbox.architectures import apply_settings
    from tightbox.models.build import build
    from tightbox.models.devices import keep_freed_memory
    from tightbox.nn.detector import Targets
    from tightbox.spec import ModelSpec, Preprocessing
    from tightbox.training.freezing import prepare_for_training
    from tightbox.training.recipe import Recipe

    keep_freed_memory()
    images, sizes = torch.randint(256, (BATCH, SIZE, SIZE, 3), dtype=torch.uint8), torch.full((BATCH, 2), SIZE)
    boxes = torch.tensor([[30.0, 40, 130, 200], [200, 90, 280, 210], [150, 250, 330, 360]]).expand(BATCH, -1, -1)
    valid = torch.ones(BATCH, 3, dtype=torch.bool)
    targets = Targets(boxes, valid.long(), valid, ~valid, torch.arange(BATCH))
    print("| Model | Seconds a step | Steps in 5 minutes |\n|---|---|---|")
    for name in arguments.models:
        (shape,) = apply_settings(settings_for(name) | {"backbone": arguments.backbone}, architecture_for(name))
        pixels = Preprocessing(long_side=SIZE)
        network = build(
            ModelSpec(name=name, architecture=shape, names=("a", "b"), category_ids=(0, 1), preprocessing=pixels)
        )
        prepare_for_training(network, Recipe())
        times = []
        for _ in range(steps):
            start = time.perf_counter()
            sum(network.losses(images, sizes, targets).values()).backward()
            times.append(time.perf_counter() - start)
        seconds = statistics.median(times[1:])
        print(f"| {name} | {seconds:.2f} | {300 / seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a dataset with a validation or test split")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; they share the cores equally")
    parser.add_argument("--steps", type=int, default=600, help="rounded to whole epochs")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--models", nargs="+", choices=PAPER_GAINS, default=list(PAPER_GAINS), metavar="NAME")
    parser.add_argument("--backbone", default=BACKBONE)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for every model; use a new DIR"
    )
    parser.add_argument("--device")
    parser.add_argument("--table", action="store_true", help="only print the results that DIR already has")
    parser.add_argument("--time-steps", action="store_true", help="only time a step of each model on the CPU")
    arguments = parser.parse_args()
    if arguments.time_steps:
        time_steps(arguments)
        return

    per_epoch = math.ceil(len(tightbox.read_dataset(arguments.data).splits["train"]) / BATCH)
    epochs = max(1, round(arguments.steps / per_epoch))
    # One seed of every model comes first, slowest first, so that a run that is cut short still fills the table.
    runs = [(name, seed) for seed in range(arguments.seeds) for name in reversed(arguments.models)]
    missing = [(name, seed) for name, seed in runs if not result_path(arguments.out, name, seed, epochs).exists()]
    if not arguments.table:
        arguments.out.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // arguments.jobs)))
        with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
            for future in [pool.submit(run, name, seed, epochs, arguments) for name, seed in missing]:
                future.result()
    print(f"{epochs * per_epoch} steps of {BATCH} images at {SIZE} px on {arguments.backbone}")
    print(table(arguments.out, arguments.seeds, epochs))


if __name__ == "__main__":
    main()
