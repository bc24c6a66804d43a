"""The training loop: steps until the clock runs out, with a record and a validation now and then."""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tightbox.datasets import Dataset, Split
from tightbox.errors import TightboxError
from tightbox.evaluation import Metrics, evaluate_model
from tightbox.inference import Model
from tightbox.models.backend import TorchBackend
from tightbox.spec import ModelSpec
from tightbox.training import reports
from tightbox.training.batches import Batches, Request, default_workers, load
from tightbox.training.clock import VALIDATION_COST, Clock, WallClock
from tightbox.training.progress import ProgressDisplay
from tightbox.training.trainer import Trainer

logger = logging.getLogger(__name__)

RECORDS = 50  # in a short run; a long one has a record every LONGEST_GAP steps
LONGEST_GAP = 200
INTERIM_VALIDATION_SHARE = 0.04  # of the time so far
HEADLINE = ("AP", "AP50", "AP75", "AP90")


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        batches: Batches,
        batch: int,
        clock: Clock,
        spec: ModelSpec,
        dataset: Dataset,
        validation: Split | None,
        folder: Path,
    ) -> None:
        self.trainer, self.batches, self.batch, self.clock = trainer, batches, batch, clock
        self.spec, self.dataset, self.validation, self.folder = spec, dataset, validation, folder
        self.began = time.monotonic()
        self.validating_seconds = 0.0
        self.validation_seconds = 0.0  # what one validation is expected to take
        self.status = ""

    @property
    def epoch(self) -> float:
        return self.trainer.steps * self.batch / self.batches.images

    def run(self) -> Metrics | None:
        """Train to the end, and return the last validation."""
        trainer, recent, recorded = self.trainer, [], 0.0
        loader = load(self.batches, self._requests(), default_workers(trainer.device))
        with ProgressDisplay() as display, closing(loader):
            for batch in loader:
                if trainer.steps == 0:
                    reports.draw_batch(self.folder, batch, self.spec.names)
                recent.append(trainer.step(batch, self.clock.progress(trainer.steps)))
                progress = self.clock.progress(trainer.steps)
                if progress >= min(1, recorded + 1 / RECORDS) or len(recent) == LONGEST_GAP:
                    self._record(recent)
                    recent, recorded = [], progress
                    if progress < 0.9 and self._validation_is_due():
                        self._validate()
                display.update(progress, f"epoch {self.epoch:.1f}{self.status}")
                if progress >= 1:
                    break
        return self._validate(last=True)

    def _requests(self) -> Iterator[Request]:
        for step in itertools.count(self.trainer.steps):
            calm = self.clock.progress(step) > 1 - self.trainer.recipe.calm
            yield Request(range(step * self.batch, (step + 1) * self.batch), calm)

    def _record(self, recent: list[dict[str, Tensor]]) -> None:
        losses = {name: torch.stack([step[name] for step in recent]).mean().item() for name in recent[0]}
        if not math.isfinite(sum(losses.values())):
            raise TightboxError("Training diverged: the loss is not a number. Lower it with `--set rate=...`.")
        self._log(losses={name: round(loss, 4) for name, loss in losses.items()})
        self.status = f", loss {sum(losses.values()):.2f}"
        if self.validation is not None and not self.validating_seconds:
            per_image = (time.monotonic() - self.began) / (self.trainer.steps * self.batch)
            self._expect_validation(VALIDATION_COST * per_image * len(self.validation))

    def _log(self, **groups: dict[str, float]) -> None:
        seconds = round(time.monotonic() - self.began, 2)
        place = {"step": self.trainer.steps, "epoch": round(self.epoch, 3), "images": self.trainer.steps * self.batch}
        reports.append_record(self.folder, {**place, "seconds": seconds, **groups})

    def _expect_validation(self, seconds: float) -> None:
        self.validation_seconds = seconds
        if isinstance(self.clock, WallClock):
            self.clock.validation_seconds = seconds

    def _validation_is_due(self) -> bool:
        allowed = INTERIM_VALIDATION_SHARE * (time.monotonic() - self.began)
        return self.validating_seconds + self.validation_seconds < allowed

    def _validate(self, last: bool = False) -> Metrics | None:
        if (split := self.validation) is None:
            return None
        if last and isinstance(self.clock, WallClock) and self.validation_seconds > self.clock.validation_allowance:
            count = max(
                min(len(split), 20), int(len(split) * self.clock.validation_allowance / self.validation_seconds)
            )
            if count < len(split):
                logger.info("To end in time, %d of the %d validation images are scored.", count, len(split))
                split = split.subset(np.linspace(0, len(split) - 1, count).astype(int))
        began = time.monotonic()
        model = Model(TorchBackend(self.trainer.result, self.trainer.device), self.spec)
        metrics = evaluate_model(model, self.dataset, split)
        self.validating_seconds += time.monotonic() - began
        self._expect_validation(1.1 * (time.monotonic() - began))
        self._log(validation={key: round(metrics[key], 2) for key in HEADLINE})
        if not last:
            logger.info("Epoch %.1f: %s", self.epoch, ", ".join(f"{key} {metrics[key]:.1f}" for key in HEADLINE))
        return metrics
