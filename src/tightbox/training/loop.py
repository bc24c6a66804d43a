"""The training loop: steps until the clock runs out, with a record, a validation and a checkpoint now and then."""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor

from tightbox.errors import TightboxError
from tightbox.evaluation import Metrics
from tightbox.training.batches import Batch, Batches, Request, load
from tightbox.training.checkpoint import Checkpoint, Keeper, Standing, Tensors, capture, copy_of
from tightbox.training.clock import Clock
from tightbox.training.progress import ProgressDisplay
from tightbox.training.reports import Journal
from tightbox.training.signals import StopRequest
from tightbox.training.team import Team
from tightbox.training.trainer import Trainer
from tightbox.training.validation import Validator

logger = logging.getLogger(__name__)

RECORDS = 50  # in a short run; a long one has a record every LONGEST_GAP steps
LONGEST_GAP = 200
INTERIM_VALIDATION_SHARE = 0.04  # of the time since the last one
REHEARSAL_AT = 0.7  # a timed run then measures afresh how long the last validation will take
REHEARSAL_SHARE = 0.15  # of the time set aside for that validation
WORTH_REHEARSING = 2.5  # seconds set aside
SAVED_BYTES_A_SECOND = 2e8
MOST_FAULTS = 10
HEADLINE = ("AP", "AP50", "AP75", "AP90")


class DivergedError(TightboxError):
    """The loss has stopped being a number."""


@dataclass(kw_only=True)
class Loop:
    """Every process runs one. The leader's clock rules, and only the leader has a `journal` and a `keeper`."""

    trainer: Trainer
    batches: Batches
    workers: int
    clock: Clock
    team: Team
    validator: Validator | None
    patience: int | None
    journal: Journal | None
    keeper: Keeper | None
    names: tuple[str, ...]
    standing: Standing
    best: Tensors  # the weights at early stopping's best epoch
    began: float  # when the run would have begun, had it never been stopped
    stop: StopRequest = field(default_factory=StopRequest)

    def __post_init__(self) -> None:
        self.sitting_began = time.monotonic()
        self.step_seconds = 0.0
        self.recent: list[dict[str, Tensor]] = []
        self.recorded = self.standing.progress
        self.best_metrics: Metrics | None = None
        self.is_between_steps, self.is_stopped = True, False
        self.status = ""
        self.model_bytes = sum(tensor.nbytes for tensor in self.trainer.result.state_dict().values())

    @property
    def epoch(self) -> float:
        return self.trainer.steps * self.trainer.batch / self.batches.images

    @property
    def has_lost_patience(self) -> bool:
        standing = self.standing
        return bool(self.patience and self.best and standing.judged_epoch - standing.best_epoch >= self.patience)

    @property
    def validation_seconds(self) -> float:
        return self.validator.expected_seconds(self.step_seconds / self.trainer.batch) if self.validator else 0.0

    def checkpoint(self) -> Checkpoint:
        self.standing.seconds = time.monotonic() - self.began
        return capture(self.trainer, self.standing, self.best)

    def train(self) -> None:
        """Until the run is over or a signal asks it to stop."""
        loader = load(self.batches, self._requests(), self.workers, pin=self.trainer.device.type == "cuda")
        with ProgressDisplay(self.team.leads, self.clock.end) as display, closing(loader):
            self._judge()
            while self.standing.progress < 1 and not self.has_lost_patience and not self._agree_to_stop():
                epoch_before = int(self.epoch)
                self._step(loader)
                self._take_stock()
                self._judge()
                if self.keeper and not self.trainer.faults and self.keeper.is_due(int(self.epoch) > epoch_before):
                    self.keeper.candidate = self.checkpoint()
                display.update(self.standing.progress, f"epoch {self.epoch:.1f}{self.status}")
        if self.trainer.faults > 1 or (self.trainer.faults and not self.standing.records):
            raise DivergedError

    def conclude(self) -> Metrics | None:
        """Leave the weights to save in `trainer.result`, and return their validation."""
        if self.has_lost_patience:
            logger.info("Stopping early: the AP has not risen since epoch %d.", self.standing.best_epoch)
        metrics = None if self.has_lost_patience or self.is_stopped else self._validate()
        if self._agree_to_stop():
            return None
        if self.best and (
            self.has_lost_patience or (self._is_whole(metrics) and metrics["AP"] < self.standing.best_ap)
        ):
            logger.info("Keeping the weights of epoch %d, which had the best AP.", self.standing.best_epoch)
            self.trainer.result.load_state_dict(self.best)
            self.is_between_steps = False  # the state no longer belongs to one step
            return self.best_metrics or self._validate()
        return metrics

    def _requests(self) -> Iterator[Request]:
        size = self.trainer.batch
        for step in itertools.count(self.trainer.steps):
            calm = max(self.clock.progress(step), self.standing.progress) > 1 - self.trainer.recipe.calm
            yield Request(range(step * size + self.team.rank, (step + 1) * size, self.team.size), calm)

    def _step(self, loader: Iterator[Batch]) -> None:
        trainer, began = self.trainer, time.monotonic()
        batch = next(loader)
        if self.journal and trainer.steps == 0:
            self.journal.picture(batch, self.names)
        _seed_layers(trainer.device, self.batches.seed, trainer.steps, self.team.rank)
        self.is_between_steps = False
        losses = trainer.step(batch, self.standing.progress)
        # The first steps are far slower than the rest, and are soon forgotten.
        took = time.monotonic() - began
        self.step_seconds = min(took, self.step_seconds or took) * 0.8 + took * 0.2
        if trainer.faults >= MOST_FAULTS:
            raise DivergedError
        if not trainer.faults:
            self.recent.append(losses)
            if self.keeper:
                self.keeper.confirm()

    def _take_stock(self) -> None:
        """Agree on the progress, and record and validate if it is time to."""
        reading = self._read_clock() if self.team.leads else (0, 0, 0)
        progress, is_validation_due, is_rehearsal_due = self.team.largest(*reading)
        self.standing.progress = progress
        self.is_between_steps = True
        if is_rehearsal_due:
            self._validate_within(REHEARSAL_SHARE * min(self.validation_seconds, self.clock.end - time.monotonic()))
        if self.recent and (progress >= min(1, self.recorded + 1 / RECORDS) or len(self.recent) == LONGEST_GAP):
            recent, self.recent, self.recorded = self.recent, [], progress
            losses = {name: torch.stack([step[name] for step in recent]).mean().item() for name in recent[0]}
            self.status = f", loss {sum(losses.values()):.2f}"
            self._log(losses={name: round(loss, 4) for name, loss in losses.items()})
            if is_validation_due and progress < 0.9 and not self.patience:
                self._validate_within(2 * INTERIM_VALIDATION_SHARE * (time.monotonic() - self.sitting_began))

    def _read_clock(self) -> tuple[float, bool, bool]:
        """The progress, and whether a validation and a rehearsal are due."""
        expected = self.validation_seconds
        is_due = self.validator is not None and expected < INTERIM_VALIDATION_SHARE * self.validator.idle_seconds
        saving = max(self.keeper.saving_seconds if self.keeper else 0, self.model_bytes / SAVED_BYTES_A_SECOND)
        self.clock.expect(self.step_seconds, expected, saving)
        progress = self.clock.progress(self.trainer.steps)
        is_worth_rehearsing = math.isfinite(self.clock.end) and expected > WORTH_REHEARSING
        return progress, is_due, is_worth_rehearsing and self.standing.progress < REHEARSAL_AT <= progress < 1

    def _judge(self) -> None:
        """Early stopping validates at the end of each epoch, so that what it keeps does not depend on timing."""
        standing = self.standing
        if not self.patience or int(self.epoch) == standing.judged_epoch or standing.progress >= 1:
            return
        metrics = self._validate()
        if self._is_whole(metrics):
            self._tell(metrics)
            standing.judged_epoch = int(self.epoch)
            if metrics["AP"] > standing.best_ap:
                standing.best_ap, standing.best_epoch = metrics["AP"], standing.judged_epoch
                self.best, self.best_metrics = copy_of(self.trainer.result.state_dict()), metrics

    def _agree_to_stop(self) -> bool:
        if number := int(self.team.largest(self.stop.number)[0]):
            self.stop.number, self.is_stopped = number, True
        return self.is_stopped

    def _validate_within(self, seconds: float) -> None:
        """In mid-run. One that a timed run cuts short is not reported, but has shown the pace."""
        assert self.validator
        metrics = self.validator(self.trainer.result, self.stop, self.clock.deadline_in(seconds))
        if self._is_whole(metrics):
            self._log_scores(metrics)
            self._tell(metrics)

    def _validate(self) -> Metrics | None:
        if self.validator is None:
            return None
        metrics = self.validator(self.trainer.result, self.stop, self.clock.deadline)
        if metrics is not None and (self._is_whole(metrics) or not self.stop.number):
            self._log_scores(metrics)
        return metrics

    def _is_whole(self, metrics: Metrics | None) -> TypeGuard[Metrics]:
        return metrics is not None and self.validator is not None and metrics.images == len(self.validator.split)

    def _tell(self, metrics: Metrics) -> None:
        logger.info("Epoch %.1f: %s", self.epoch, ", ".join(f"{key} {metrics[key]:.1f}" for key in HEADLINE))

    def _log_scores(self, metrics: Metrics) -> None:
        self._log(validation={key: round(metrics[key], 2) for key in HEADLINE})

    def _log(self, **groups: dict[str, float]) -> None:
        steps = self.trainer.steps
        record = {
            "step": steps,
            "epoch": round(self.epoch, 3),
            "images": steps * self.trainer.batch,
            "seconds": round(time.monotonic() - self.began, 2),
            "rate": max(group["lr"] for group in self.trainer.optimizers[0].param_groups),
            **groups,
        }
        self.standing.records.append(record)
        if self.journal:
            self.journal.add(record)


def _seed_layers(device: torch.device, *key: int) -> None:
    """Layers such as dropout draw from torch's own generator. Seeded at each step, it needs no saving."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would queue a call for CUDA each time
    else:
        torch.manual_seed(seed)
