"""A whole training run, from a dataset to a saved model."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tightbox.datasets import Dataset, Split, require_trainable
from tightbox.evaluation import Metrics
from tightbox.model_file import RUN_MODEL
from tightbox.models.devices import choose_device
from tightbox.models.saving import save_network
from tightbox.training import reports
from tightbox.training.augmentation import PackedCrops
from tightbox.training.batches import Batches
from tightbox.training.clock import Clock, StepClock, WallClock
from tightbox.training.loop import Loop
from tightbox.training.options import Options
from tightbox.training.plan import build_network, make_plan
from tightbox.training.sources import Sources
from tightbox.training.trainer import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run. `metrics` is None without validation; `seconds` is from the start to the saved model."""

    model_path: Path
    metrics: Metrics | None
    seconds: float
    images_seen: int


def run_training(
    dataset: Dataset,
    train: Split,
    val: Split | None,
    out: Path,
    options: Options,
    device_name: str | None,
    began: float,
) -> Run:
    device = choose_device(device_name)
    plan = make_plan(options, dataset, train, device)
    spec, recipe = plan.spec, plan.recipe
    assert recipe.batch and recipe.epochs
    require_trainable(dataset, train, val, spec.preprocessing.long_side)
    trainer = Trainer(build_network(plan, options), recipe, recipe.batch, device)
    batches = Batches(PackedCrops(Sources(train, spec), recipe), len(train), spec.preprocessing.multiple, options.seed)

    length = f"{options.minutes:g} minutes" if options.minutes else f"{recipe.epochs} epochs"
    logger.info(
        "Training %s on %d images at size %d for %s, in batches of %d, on %s.",
        *(spec.name, len(train), spec.preprocessing.long_side, length, recipe.batch, device),
    )
    clock: Clock = StepClock(math.ceil(recipe.epochs * len(train) / recipe.batch))
    if options.minutes:
        clock = WallClock(began + 60 * options.minutes)
    out.mkdir(parents=True, exist_ok=True)
    (out / reports.LOG).unlink(missing_ok=True)
    metrics = Loop(trainer, batches, recipe.batch, clock, spec, dataset, val, out).run()

    save_network(out / RUN_MODEL, trainer.result, replace(spec, threshold=metrics.best_threshold) if metrics else spec)
    seconds = time.monotonic() - began
    reports.draw_curves(out)
    return Run(out / RUN_MODEL, metrics, seconds, trainer.steps * recipe.batch)
