"""A run's folder: who may write there, and what becomes of a run that is already in it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from tightbox.errors import TightboxError
from tightbox.model_file import RUN_MODEL
from tightbox.training.record import RunRecord
from tightbox.whole_files import partial_of, write_whole


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / RUN_MODEL
        self.previous_model = path / "previous.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.record = path / "run.json"
        self.log = path / "metrics.jsonl"
        self.curves = path / "curves.png"
        self.batch_picture = path / "batch.jpg"
        self.tensorboard = path / "tensorboard"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system lifts the lock when this process ends, however it ends."""
        if self.path.exists() and not self.path.is_dir():
            raise TightboxError(f"{self.path} is a file. Name a folder for the run.")
        new_folders = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise TightboxError(f"Another run is at work in {self.path}. Stop it, or choose another --out.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # a run that was refused leaves nothing behind
                if not self.record.exists():
                    Path(lock.lock_file).unlink()
                    for folder in new_folders:
                        folder.rmdir()
            lock.release()

    def run_to_resume(self, resume: bool, overwrite: bool) -> RunRecord | None:
        """The run to go on with, or None for a new one. Refuses if a new one would replace something unasked."""
        if resume and self.record.exists():
            return self._read_record()
        if overwrite:
            return None
        if self.checkpoint.exists() and self.record.exists():
            raise TightboxError(
                f"{self.path} already holds an unfinished run. Go on with --resume, choose another --out, "
                "or replace it with --overwrite."
            )
        is_precious = any(file.exists() for file in (self.model, self.checkpoint, self.previous_model))
        if self.record.exists() and not is_precious:
            self._read_record()  # ours, from a run that saved nothing; anyone else's is refused
        elif is_precious or any(file.exists() for file in (self.log, self.curves, self.batch_picture)):
            cause = "holds no run that can be resumed, but has a run's files" if resume else "already holds a run"
            raise TightboxError(f"{self.path} {cause}. Choose another --out, or replace it with --overwrite.")
        return None

    def begin(self, record: RunRecord) -> None:
        """Make this a new run's folder. An earlier model stays until this run has one of its own."""
        self.checkpoint.unlink(missing_ok=True)
        self.curves.unlink(missing_ok=True)
        if self.model.exists() and not self.previous_model.exists():
            write_whole(self.previous_model, self.model.read_bytes())
        self._write_record(record)

    def finish(self, record: RunRecord) -> None:
        self._write_record(record)
        for file in (self.checkpoint, self.previous_model):
            file.unlink(missing_ok=True)
            partial_of(file).unlink(missing_ok=True)

    def _write_record(self, record: RunRecord) -> None:
        write_whole(self.record, msgspec.json.format(msgspec.json.encode(record)) + b"\n")

    def _read_record(self) -> RunRecord:
        try:
            return msgspec.json.decode(self.record.read_bytes(), type=RunRecord)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise TightboxError(
                f"{self.record} does not describe a run of this version of tightbox ({error}). "
                "Use the version that wrote it, choose another --out, or start again with --overwrite."
            ) from error
