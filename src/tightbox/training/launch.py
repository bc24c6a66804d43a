"""The start of a run. It refuses what it can before the seconds that importing torch takes."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tightbox.architectures.settings import plain_key
from tightbox.datasets import Dataset, read_dataset, training_splits
from tightbox.errors import TightboxError
from tightbox.training.folder import RunFolder
from tightbox.training.job import Job, Run
from tightbox.training.options import Options
from tightbox.training.record import RunRecord, fingerprint, require_same_dataset, resumed_options
from tightbox.training.team import Team, is_launched

logger = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]


def launch(
    data: Dataset | AnyPath,
    out: AnyPath,
    arguments: dict[str, Any],
    callback: Callable[[dict[str, Any]], object] | None,
    began: float,
) -> Run:
    """`arguments` are the keywords of `tightbox.train`."""
    resume, overwrite = arguments["resume"], arguments["overwrite"]
    options = _options({name: arguments[name] for name in Options.__struct_fields__})
    folder = RunFolder(Path(out).expanduser())
    with ExitStack() as stack:
        team = Team()
        if is_launched():
            from tightbox.training.distributed import launched_team

            team = stack.enter_context(launched_team(options.device))

        def claim_folder() -> RunRecord | None:
            stack.enter_context(folder.locked())
            return folder.run_to_resume(resume, overwrite)

        earlier = team.from_leader(claim_folder)
        if resume and earlier is None:
            logger.info("There is no run to resume in %s, so a new one begins.", folder.path)
        job = _job(data, folder, resumed_options(options, earlier) if earlier else options, earlier, began)
        if earlier and earlier.outcome:
            team.from_leader(lambda: _confirm_finished(job, earlier))
            return Run(folder.model, None, earlier.outcome.seconds, earlier.outcome.images_seen, team.leads)

        from tightbox.training.run import run_training

        return run_training(job, team, callback)


def _confirm_finished(job: Job, record: RunRecord) -> None:
    folder = job.folder
    require_same_dataset(record, fingerprint(job.dataset, job.train, job.val))
    if not folder.model.exists():
        raise TightboxError(
            f"The run is finished, but {folder.model} is gone. Put it back, or train again with --overwrite "
            "instead of --resume."
        )
    folder.finish(record)
    logger.info("The run in %s is already finished. To train its model further, use --from.", folder.path)


def _options(arguments: dict[str, Any]) -> Options:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    settings = {plain_key(key): str(value) for key, value in (arguments["settings"] or {}).items()}
    try:
        return msgspec.convert(
            {**{name: plain(value) for name, value in arguments.items()}, "settings": settings}, Options
        )
    except msgspec.ValidationError as error:
        raise TightboxError(str(error).replace(" - at `$.", " for `") + ".") from None


def _image_folders(dataset: Dataset) -> set[str]:
    homes = {os.path.dirname(path) for split in dataset.splits.values() for path in split.paths}  # noqa: PTH120
    return {os.path.realpath(home) for home in homes}


def _job(data: Dataset | AnyPath, folder: RunFolder, options: Options, earlier: RunRecord | None, began: float) -> Job:
    if options.tensorboard and find_spec("tensorboard") is None:
        raise TightboxError("--tensorboard needs TensorBoard. Install it with: pip install tensorboard")
    if not isinstance(data, Dataset):
        splits = None if options.validate else ["train"]
        data = read_dataset(
            data, format=options.format, images=options.images, voc_origin=options.voc_origin, splits=splits
        )
    # Not the run's seed: `evaluate` must be able to cut the same hold-out.
    training, validation = training_splits(data, group=options.group, validate=options.validate)
    if validation is not None and validation.truth.crowd.all():
        logger.warning("The validation images have no box to score against, so nothing is validated.")
        validation = None
    if os.path.realpath(folder.path) in _image_folders(data):
        raise TightboxError(
            f"{folder.path} holds the dataset's images, and the run's pictures would join them. Choose another --out."
        )
    return Job(data, training, validation, folder, options, earlier, began)
