"""The thresholds at which a detector is to be used, and how to keep them in its file."""

import json
import logging
import os
import shutil
import stat
import struct
from dataclasses import dataclass
from pathlib import Path

from tightbox.errors import TightboxError
from tightbox.inference.coco_results import match_classes, some
from tightbox.model_file import EXPORT_SUFFIXES, METADATA_KEY, WEIGHTS_FOLDER, locate, read_spec
from tightbox.model_hub import is_on_hub
from tightbox.whole_files import written_whole

logger = logging.getLogger(__name__)

_HEADER_LENGTH = struct.Struct("<Q")  # a safetensors file is this, a JSON header, and the tensors' bytes
_ALIGNMENT = 8
_HUB_CACHE_PREFIX = "models--"  # of the folder that holds a repository


@dataclass(frozen=True)
class ClassThreshold:
    """A class's threshold, and in percent what it gives at IoU 0.5."""

    name: str
    threshold: float
    precision: float
    recall: float
    f1: float
    reached: bool  # False if that falls short of a required recall or precision


@dataclass(frozen=True)
class Thresholds:
    """Precision, recall and F1 are in percent, over all classes together, each at its own threshold."""

    goal: str  # "f1", "recall", "precision", or "given" for thresholds that were not chosen here
    required: float | None  # the recall or precision, in percent
    by_class: bool
    threshold: float  # the common one
    precision: float
    recall: float
    f1: float
    reached: bool  # by class: whether every class reaches the goal
    classes: tuple[ClassThreshold, ...]

    @property
    def values(self) -> list[float]:
        """The threshold of each of the dataset's classes."""
        return [row.threshold for row in self.classes]

    @property
    def description(self) -> str:
        """How they came about, as words that can follow "at"."""
        aims = {"f1": " for the best F1", "given": ""}
        aim = aims[self.goal] if self.required is None else f" for {self.required:g}% {self.goal}"
        if self.by_class:
            return f"each class's own threshold{aim}"
        return f"threshold {self.threshold:.3f}" + (f" (chosen{aim})" if aim and self.reached else "")

    @property
    def shortfall(self) -> str:
        """A sentence on a goal that is out of reach; empty if there is none."""
        if self.reached:
            return ""
        opening = f"No threshold gives {self.required:g}% {self.goal}"
        if not self.by_class:
            return f"{opening}. The most is {_most(self, self.goal)}."
        short = [f"{row.name} (at most {_most(row, self.goal)})" for row in self.classes if not row.reached]
        return f"{opening} for {some(short)}."

    def save(self, model: str | os.PathLike[str]) -> None:
        """Make these the thresholds of a model file or a run's model. Its weights stay the same, byte for byte."""
        path = editable_model(model)
        if not self.recall:
            raise TightboxError(f"No object is found at these thresholds, so {path} was left as it is.")
        if not self.reached and not (self.by_class and any(row.reached and row.recall > 0 for row in self.classes)):
            raise TightboxError(f"{self.shortfall} {path} was left as it is. Ask for less.")
        labels = match_classes(read_spec(path).names, [row.name for row in self.classes])
        own = tuple(self.threshold if label is None else self.classes[label].threshold for label in labels)
        if not all(0 <= value <= 1 for value in (self.threshold, *own)):
            raise TightboxError(f"These thresholds are for scores beyond 0 to 1, which {path} does not give.")
        _write_thresholds(path, self.threshold, own if self.by_class else None)
        logger.info("Saved the %s in %s.", "thresholds by class" if self.by_class else "threshold", path)


def _most(point: Thresholds | ClassThreshold, measure: str) -> str:
    """Rounded down, so that asking for this figure succeeds."""
    value = getattr(point, measure)
    return f"{int(100 * value + 1e-9) / 100 if value > 0 else 0:g}%"


def editable_model(model: str | os.PathLike[str]) -> Path:
    """The file of a model whose thresholds may be changed: one that is the user's own, and not an export."""
    if is_on_hub(os.fspath(model)):
        raise TightboxError(f"{model} is not a file of yours. Download a copy, and save the thresholds in that.")
    if Path(model).suffix.lower() in (".json", *EXPORT_SUFFIXES):
        raise TightboxError(
            f"Thresholds can't be saved in {model}. Save them in the trained model (.safetensors); "
            "exports made from it afterwards carry them."
        )
    path = locate(model).resolve()
    # The Hub's cache names a file by its checksum, and would go on passing a changed one off as the published model.
    if any(folder.name.startswith(_HUB_CACHE_PREFIX) for folder in path.parents):
        raise TightboxError(f"{model} lies in the Hugging Face cache. Copy it, and save the thresholds in the copy.")
    # The mode is asked too, as root may write anywhere.
    is_writable = path.stat().st_mode & stat.S_IWUSR and all(os.access(each, os.W_OK) for each in (path, path.parent))
    if path.is_relative_to(WEIGHTS_FOLDER.resolve()) or not is_writable:
        raise TightboxError(f"{path} is bundled or read-only. Copy it, and save the thresholds in the copy.")
    return path


def _write_thresholds(path: Path, common: float, by_class: tuple[float, ...] | None) -> None:
    """No other field is added, so with one threshold the version that wrote the file can still read it."""
    with written_whole(path) as partial, path.open("rb") as old, partial.open("wb") as new:
        shutil.copymode(path, partial)
        header = json.loads(old.read(*_HEADER_LENGTH.unpack(old.read(_HEADER_LENGTH.size))))
        spec = json.loads(header["__metadata__"][METADATA_KEY]) | {"threshold": common, "class_thresholds": by_class}
        if by_class is None:
            del spec["class_thresholds"]
        header["__metadata__"][METADATA_KEY] = json.dumps(spec)
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % _ALIGNMENT)
        new.write(_HEADER_LENGTH.pack(len(text)) + text)
        shutil.copyfileobj(old, new)
