"""All that a run needs to go on, as one safetensors file.

Data order and random state are not in it: they are functions of the seed and the step.
"""

import logging
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from msgspec import Struct
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from tightbox.errors import TightboxError
from tightbox.models.saving import write_tensors
from tightbox.training.trainer import Trainer

logger = logging.getLogger(__name__)

METADATA_KEY = "tightbox-checkpoint"
LARGEST_SAVING_SHARE = 0.01  # of the time; short epochs are not all saved

Tensors = dict[str, Tensor]


class Standing(Struct, kw_only=True):
    """Where a run stands, apart from its tensors."""

    steps: int = 0
    progress: float = 0.0
    seconds: float = 0.0  # over all sittings, from the start of each
    records: list[dict[str, Any]] = []
    scaler: dict[str, Any] = {}
    judged_epoch: int = 0  # this and the next two are early stopping's
    best_epoch: int = 0
    best_ap: float = 0.0


class Checkpoint(NamedTuple):
    standing: Standing
    tensors: Tensors

    def part(self, name: str) -> Tensors:
        return {key.partition("/")[2]: tensor for key, tensor in self.tensors.items() if key.startswith(f"{name}/")}

    @property
    def model(self) -> Tensors:
        """The weights to predict with."""
        return self.part("best") or self.part("average") or self.part("network")


def copy_of(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def capture(trainer: Trainer, standing: Standing, best: Tensors) -> Checkpoint:
    """A copy that further steps leave as it is."""
    parts = {name: network.state_dict() for name, network in _networks(trainer).items()} | {"best": best}
    names: dict[Tensor, str] = {weight: name for name, weight in trainer.network.named_parameters()}
    parts["optimizer"] = {
        f"{names[weight]}/{key}": torch.as_tensor(value)
        for optimizer in trainer.optimizers
        for weight, state in optimizer.state.items()
        for key, value in state.items()
    }
    tensors = {f"{part}/{name}": tensor for part, members in parts.items() for name, tensor in members.items()}
    changes = {"steps": trainer.steps, "records": list(standing.records), "scaler": trainer.scaler.state_dict()}
    return Checkpoint(msgspec.structs.replace(standing, **changes), copy_of(tensors))


def restore(trainer: Trainer, checkpoint: Checkpoint) -> None:
    try:
        for name, network in _networks(trainer).items():
            network.load_state_dict(checkpoint.part(name))
    except RuntimeError as error:
        raise TightboxError(
            "The checkpoint does not fit the network that its run.json describes. "
            "Resume with the version of tightbox that began the run."
        ) from error
    weights = dict(trainer.network.named_parameters())
    states: dict[Tensor, Tensors] = defaultdict(dict)
    for path, tensor in checkpoint.part("optimizer").items():
        name, _, key = path.rpartition("/")
        weight = weights[name]
        # Fused optimizers walk a weight and its state in step, so both need the same layout in memory.
        is_alike = tensor.shape == weight.shape
        states[weight][key] = torch.empty_like(weight).copy_(tensor) if is_alike else tensor.to(weight.device)
    for optimizer in trainer.optimizers:
        own = (weight for group in optimizer.param_groups for weight in group["params"])
        optimizer.state.update({weight: states[weight] for weight in own if weight in states})
    if checkpoint.standing.scaler:
        trainer.scaler.load_state_dict(checkpoint.standing.scaler)
    trainer.steps = checkpoint.standing.steps


def _networks(trainer: Trainer) -> dict[str, nn.Module]:
    return {"network": trainer.network} | ({"average": trainer.average.network} if trainer.average else {})


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    write_tensors(path, checkpoint.tensors, {METADATA_KEY: msgspec.json.encode(checkpoint.standing).decode()})


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="pt") as file:
            standing = msgspec.json.decode((file.metadata() or {}).get(METADATA_KEY, ""), type=Standing)
            return Checkpoint(standing, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (SafetensorError, msgspec.DecodeError) as error:
        raise TightboxError(
            f"{path} is damaged, or is not a checkpoint. Restore it, or delete it to train from the beginning."
        ) from error


class Keeper:
    """Decides when to save. A state is written only once a further step has shown that it had not diverged."""

    def __init__(self, path: Path, seconds_between: float) -> None:
        self.path, self.seconds_between = path, seconds_between
        self.candidate: Checkpoint | None = None
        self.last_save = time.monotonic()
        self.saving_seconds = 0.0

    def is_due(self, epoch_ended: bool) -> bool:
        waited = time.monotonic() - self.last_save
        return waited >= self.seconds_between or (epoch_ended and waited * LARGEST_SAVING_SHARE >= self.saving_seconds)

    def confirm(self) -> None:
        if self.candidate is not None:
            self.save(self.candidate)

    def save(self, checkpoint: Checkpoint) -> bool:
        """A failure, such as a full disk, leaves the last checkpoint whole and does not stop the run."""
        began, self.candidate = time.monotonic(), None
        try:
            write_checkpoint(self.path, checkpoint)
        except OSError as error:
            logger.warning("Could not save %s: %s. An earlier checkpoint is unharmed.", self.path, error.strerror)
            return False
        finally:
            self.last_save = time.monotonic()
            self.saving_seconds = self.last_save - began
        return True
