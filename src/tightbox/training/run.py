"""A whole training run, from a dataset to a saved model."""

import logging
import math
from collections.abc import Callable

import torch
from msgspec.structs import replace

from tightbox.datasets import require_trainable
from tightbox.errors import TightboxError
from tightbox.models.build import build
from tightbox.models.tight import TightDetector
from tightbox.nn.detector import Detector
from tightbox.training.batches import default_workers
from tightbox.training.checkpoint import Checkpoint, Keeper, Standing, read_checkpoint, restore
from tightbox.training.clock import Clock, WallClock
from tightbox.training.distributed import device_for, local_team
from tightbox.training.ending import explaining_failures, finish
from tightbox.training.feeding import batches_for
from tightbox.training.job import Job, Run
from tightbox.training.loop import Loop
from tightbox.training.options import GIGABYTE
from tightbox.training.plan import build_network, default_passes, make_plan
from tightbox.training.rarity import class_weights
from tightbox.training.record import RunRecord, differences, fingerprint, require_same_dataset
from tightbox.training.reports import Journal, Record
from tightbox.training.team import Team
from tightbox.training.trainer import Trainer
from tightbox.training.validation import Validator

logger = logging.getLogger(__name__)

Callback = Callable[[Record], object]


def run_training(job: Job, team: Team, callback: Callback | None) -> Run:
    devices = job.options.devices
    if team.size > 1 and devices not in (None, team.size, team.local_size):
        logger.warning("The launcher started %d processes, so --devices %d has no effect.", team.size, devices)
    if team.size > 1 or not devices or devices == 1:
        return take_part(job, team, callback)
    with local_team(job, job.options.device, devices) as team:
        return take_part(job, team, callback)


def take_part(job: Job, team: Team, callback: Callback | None = None) -> Run:
    """What each process does. Only the leader needs the run's folder, or weights to start from."""
    options = job.options
    device = device_for(options.device, team.local_rank, team.local_size)
    record = team.from_leader(lambda: _settle(job, team, device))
    _require_same_data(job, team, record)
    network, checkpoint = _first_state(job, team, record)
    if isinstance(network, TightDetector):
        weights = class_weights(job.train.class_counts(len(record.spec.names)), record.recipe.rare_weight)
        network.class_weights.copy_(torch.from_numpy(weights))
    batch = record.recipe.batch
    assert batch
    passes = min(options.accumulate or default_passes(record, team.size, device), batch // team.size)
    with explaining_failures(math.ceil(batch / team.size), passes, device):
        precision = options.precision or "auto"
        trainer = Trainer(
            network, record.recipe, batch, device, passes=passes, precision=precision, compile=options.compile
        )
        if checkpoint:
            restore(trainer, checkpoint)
        elif job.earlier is None:
            team.from_leader(lambda: job.folder.begin(record))
        loop = _make_loop(job, team, record, trainer, checkpoint, callback)
        del checkpoint
        _announce(job, team, record, loop)
        return finish(loop, record, job.folder)


def _settle(job: Job, team: Team, device: torch.device) -> RunRecord:
    """The record of the run to resume, or of a new one, once the dataset is known to suit it."""
    record = job.earlier
    if record is None:
        if job.train.crowd.all():  # nothing can be planned, and this says why
            require_trainable(job.dataset, job.train, job.val, None)
        record = make_plan(job.options, job.dataset, job.train, device, team.size)
    spec, batch = record.spec, record.recipe.batch
    if batch and batch < team.size:
        raise TightboxError(
            f"A batch of {batch} cannot be shared by {team.size} processes. Use fewer, or raise --batch."
        )
    if job.options.patience and job.val is None:
        raise TightboxError("--patience watches the validation AP, and this dataset has nothing to validate on.")
    require_trainable(job.dataset, job.train, job.val, None if spec.tile else spec.preprocessing.long_side)
    now = fingerprint(job.dataset, job.train, job.val)
    if job.earlier:
        require_same_dataset(job.earlier, now)
    return replace(record, dataset=now)


def _require_same_data(job: Job, team: Team, record: RunRecord) -> None:
    """Each machine has read its own copy."""
    is_first_here = team.local_rank == 0 and not team.leads
    own = differences(record.dataset, fingerprint(job.dataset, job.train, job.val)) if is_first_here else ""
    for rank, changed in enumerate(team.gather(own)):
        if changed:
            raise TightboxError(f"Process {rank} has another dataset than the first: {changed}. Copy it there again.")


def _first_state(job: Job, team: Team, record: RunRecord) -> tuple[Detector, Checkpoint | None]:
    path = job.folder.checkpoint
    checkpoint = team.from_leader(lambda: read_checkpoint(path) if job.earlier and path.exists() else None)
    if checkpoint:
        return build(record.spec), checkpoint
    networks: list[Detector] = []

    def start() -> dict[str, torch.Tensor]:
        networks.append(build_network(record))
        return networks[0].state_dict()

    weights = team.from_leader(start)
    if not team.leads:
        networks.append(build(record.spec))
        networks[0].load_state_dict(weights)
    return networks[0], None


def _make_loop(
    job: Job, team: Team, record: RunRecord, trainer: Trainer, checkpoint: Checkpoint | None, callback: Callback | None
) -> Loop:
    options, folder, device = job.options, job.folder, trainer.device
    standing = checkpoint.standing if checkpoint else Standing()
    began = job.began - standing.seconds
    batches = batches_for(job.train, record, int(options.cache_gb * GIGABYTE / team.local_size))
    assert record.recipe.epochs
    clock = Clock(math.ceil(record.recipe.epochs * batches.images / trainer.batch))
    return Loop(
        trainer=trainer,
        batches=batches,
        workers=default_workers(device, team.local_size) if options.workers is None else options.workers,
        clock=WallClock(began + 60 * options.minutes, standing.progress) if options.minutes else clock,
        team=team,
        validator=None if job.val is None else Validator(job.dataset, job.val, record.spec, device, team),
        patience=options.patience,
        journal=Journal(folder, standing.records, options.tensorboard, callback) if team.leads else None,
        keeper=Keeper(folder.checkpoint, 60 * options.checkpoint_minutes) if team.leads else None,
        names=record.spec.names,
        standing=standing,
        best=checkpoint.part("best") if checkpoint else {},
        began=began,
    )


def _announce(job: Job, team: Team, record: RunRecord, loop: Loop) -> None:
    spec, trainer, minutes = record.spec, loop.trainer, job.options.minutes
    tiles = f" ({loop.batches.images} tiles of {spec.tile} pixels)" if spec.tile else ""
    length = f"{minutes:g} minutes" if minutes else f"{record.recipe.epochs} epochs"
    length = length.removesuffix("s") if length.startswith("1 ") else length
    passes = f" in {trainer.passes} passes" if trainer.passes > 1 else ""
    devices = f"{team.size} {trainer.device.type} processes" if team.size > 1 else trainer.device
    logger.info(
        "Training %s on %d images%s at size %d for %s, with batches of %d%s, on %s in %s.",
        *(spec.name, len(job.train), tiles, spec.preprocessing.long_side, length),
        *(trainer.batch, passes, devices, trainer.precision),
    )
    if trainer.steps:
        logger.info("Resuming at %.0f%%, in epoch %.1f.", 100 * min(loop.standing.progress, 1), loop.epoch)
    elif job.earlier:
        logger.info("The run has no checkpoint, so it begins again.")
