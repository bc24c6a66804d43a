"""The ways a run ends: finished, stopped, diverged or failed. Each keeps what can be kept, and says how to go on."""

import logging
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from msgspec.structs import replace

from tightbox.errors import TightboxError
from tightbox.evaluation import Metrics
from tightbox.model_file import encode_spec
from tightbox.models.saving import write_tensors
from tightbox.spec import ModelSpec
from tightbox.training.checkpoint import Tensors, read_checkpoint
from tightbox.training.folder import RunFolder
from tightbox.training.job import Run
from tightbox.training.loop import DivergedError, Loop
from tightbox.training.record import Outcome, RunRecord

logger = logging.getLogger(__name__)

SLOW_VALIDATION = 10.0  # seconds; worth a checkpoint before it
FEWEST_FOR_THRESHOLD = 20  # images of a validation that was cut short, or objects
LEAST_TELLING_F1 = 5.0  # below it, the best threshold is chance
STRICTEST_GUESS = 0.5
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


def finish(loop: Loop, record: RunRecord, folder: RunFolder) -> Run:
    """Train to the end and save the model."""
    team = loop.team
    with loop.stop, ExitStack() as stack:
        if loop.journal:
            stack.callback(loop.journal.close)
        try:
            loop.train()
            _save_before_validation(loop)
            metrics = loop.conclude()
        except DivergedError:
            raise DivergedError(team.from_leader(lambda: _keep_last_good(loop, record, folder))) from None
        except BaseException:
            if loop.is_between_steps and loop.trainer.steps and not loop.trainer.faults:
                _save_checkpoint(loop)
            raise
        if loop.is_stopped:
            team.from_leader(lambda: _save_unfinished(loop, record.spec, folder))
            loop.stop.obey()
        outcome = team.from_leader(lambda: _save_finished(loop, record, folder, metrics))
    return Run(folder.model, metrics, outcome.seconds, outcome.images_seen, team.leads)


def _save_checkpoint(loop: Loop) -> bool:
    return loop.keeper is not None and loop.keeper.save(loop.checkpoint())


def _save_before_validation(loop: Loop) -> None:
    if loop.validator and not loop.is_stopped and loop.validation_seconds > SLOW_VALIDATION:
        _save_checkpoint(loop)


def _save_model(folder: RunFolder, weights: Tensors, spec: ModelSpec) -> None:
    try:
        write_tensors(folder.model, weights, encode_spec(spec))
    except OSError as error:
        raise TightboxError(
            f"Could not save {folder.model}: {error.strerror}. Mend that, and go on from the last checkpoint "
            "with --resume."
        ) from error


def threshold_to_save(metrics: Metrics | None, images: int, fallback: float) -> float:
    """The best-F1 threshold, as far as this validation of a split of `images` can tell it."""
    if metrics is None or metrics.images < min(images, FEWEST_FOR_THRESHOLD) or metrics.f1 < LEAST_TELLING_F1:
        return fallback
    if sum(row.objects for row in metrics.classes) < FEWEST_FOR_THRESHOLD:
        return min(metrics.best_threshold, STRICTEST_GUESS)  # a few easy objects say nothing of the hard ones
    return metrics.best_threshold


def _save_finished(loop: Loop, record: RunRecord, folder: RunFolder, metrics: Metrics | None) -> Outcome:
    wanted = len(loop.validator.split) if loop.validator else 0
    spec = replace(record.spec, threshold=threshold_to_save(metrics, wanted, record.spec.threshold))
    _save_model(folder, loop.trainer.result.state_dict(), spec)
    outcome = Outcome(time.monotonic() - loop.began, loop.trainer.steps * loop.trainer.batch)
    folder.finish(replace(record, outcome=outcome))
    if (scored := metrics.images if metrics else 0) < wanted:
        logger.warning(
            "To end in time, only %d of the %d validation images were scored. `tightbox evaluate` scores them all.",
            *(scored, wanted),
        )
    if record.options.minutes and loop.epoch < 1:
        logger.warning(
            "There was time for only %.2f of an epoch. Allow more --minutes, or a smaller --size.", loop.epoch
        )
    return outcome


def _save_unfinished(loop: Loop, spec: ModelSpec, folder: RunFolder) -> None:
    assert loop.keeper
    checkpoint = loop.checkpoint()
    since = "" if not loop.trainer.faults and loop.keeper.save(checkpoint) else " from the last checkpoint"
    _save_model(folder, checkpoint.model, spec)
    logger.warning(
        "Stopped at %.0f%%. %s is the model so far.%s To go on%s, run the same command with --resume.",
        *(100 * min(loop.standing.progress, 1), folder.model, _replaced(folder), since),
    )


def _keep_last_good(loop: Loop, record: RunRecord, folder: RunFolder) -> str:
    """Make a model of the last checkpoint, and return what to tell the user."""
    trainer = loop.trainer
    remedy = f"a lower rate, such as --set rate={record.recipe.rate / 3:.2g}"
    remedy += ", or --precision fp32" if trainer.precision != "fp32" else ""
    message = f"Training diverged at step {trainer.steps - trainer.faults + 1}: the loss is no longer a number."
    if not folder.checkpoint.exists():
        return f"{message} It had not reached a checkpoint. Train again with {remedy}."
    checkpoint = read_checkpoint(folder.checkpoint)
    _save_model(folder, checkpoint.model, record.spec)
    return (
        f"{message} {folder.model} holds the last good state, of step {checkpoint.standing.steps}.{_replaced(folder)} "
        f"Train in another --out with --from {shlex.quote(str(folder.path))} and {remedy}."
    )


def _replaced(folder: RunFolder) -> str:
    return f" The one that it replaces is kept as {folder.previous_model}." if folder.previous_model.exists() else ""


@contextmanager
def explaining_failures(images: int, passes: int, device: torch.device) -> Iterator[None]:
    """Say what to change when memory runs out or compiling fails. A process takes `images` in `passes`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY):
            remedy = "Lower --size, or choose a smaller --model or --backbone, in a new run"
            if passes < images:
                remedy = (
                    f"Take each batch in smaller parts with --accumulate {min(2 * passes, images)}, which --resume "
                    "accepts too; or lower --batch or --size"
                )
            raise TightboxError(f"Out of memory on {device}. {remedy}.") from error
        if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            cause = str(error).strip().partition("\n")[0][:200]
            raise TightboxError(f"torch.compile failed ({cause}). Leave out --compile.") from error
        raise
