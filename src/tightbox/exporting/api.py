"""`tightbox.export`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tightbox.datasets import Dataset, read_dataset
from tightbox.errors import TightboxError
from tightbox.inference.exports.openvino_file import files_of, is_openvino
from tightbox.inference.exports.runtimes import require
from tightbox.inference.files import Progress
from tightbox.model_file import is_export, locate, read_spec
from tightbox.quick_imports import collector_paused
from tightbox.spec import ModelSpec

if TYPE_CHECKING:
    from tightbox.exporting.choosing import Int8Outcome

SIZES = range(32, 8193)


@dataclass(frozen=True)
class Exported:
    """What was written, and how its float32 graph compared with the source."""

    path: Path
    spec: ModelSpec
    compared: int  # boxes
    agreeing: int
    int8: "Int8Outcome | None" = None

    def __str__(self) -> str:
        files = files_of(self.path)
        megabytes = sum(file.stat().st_size for file in files) / 1e6
        lines = [
            f"{' and '.join(map(str, files))}: {self.spec.name}, size {self.spec.preprocessing.long_side}, "
            f"{megabytes:.1f} MB.",
            f"In float32, {self.agreeing} of {self.compared} trial boxes agree with the source.",
        ]
        return "\n".join([*lines, *([str(self.int8)] if self.int8 else [])])


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: Dataset | str | os.PathLike[str] | None = None,
    size: int | None = None,
    progress: Progress | None = None,
) -> Exported:
    """Write a model, named as for `load`, to an `.onnx` file, or to OpenVINO's `.xml` and `.bin`.

    The export is compared with its source before it takes the place of `out`. `int8` is a labelled dataset: its
    training images calibrate, and as many layers are quantized as cost at most 1 AP and 2 AP90.
    `size` is the long side that the export scales images to, by default the model's own.
    """
    if not isinstance(model, str | os.PathLike):
        raise TightboxError("A loaded model is tuned for running and can't be exported. Name its file instead.")
    source, out = locate(model), Path(out).expanduser()
    spec = _resized(read_spec(source), size)
    _check_destination(out, source)
    # OpenVINO's extra includes the others, so it is the one to name first.
    for module in (*(["openvino"] if is_openvino(out) else []), "onnx", "onnx_ir", "onnxruntime"):
        require(module)
    dataset = int8 if int8 is None or isinstance(int8, Dataset) else read_dataset(int8)

    with collector_paused():
        from tightbox.exporting.steps import write_export

    return Exported(out, spec, *write_export(source, spec, out, dataset, progress))


def _resized(spec: ModelSpec, size: int | None) -> ModelSpec:
    if size is None:
        return spec
    if size not in SIZES:
        raise TightboxError(f"The size is {size}. Give a long side from {SIZES[0]} to {SIZES[-1]} pixels.")
    old = spec.preprocessing
    short_side = old.short_side and round(old.short_side * size / old.long_side)
    return replace(spec, preprocessing=replace(old, long_side=size, short_side=short_side))


def _check_destination(out: Path, source: Path) -> None:
    if not is_export(out):
        raise TightboxError(f"{out} names no format. End it in .onnx for ONNX, or in .xml for OpenVINO.")
    files = files_of(out)
    for file in files:
        if file.is_dir():
            raise TightboxError(f"{file} is a folder. Name a file to write.")
        if file.exists() and file.samefile(source):
            raise TightboxError(f"{file} is the model itself. Name another file to write.")
    # Labels end in .xml too, all sorts of weights in .bin, and another tool's model may be the only copy.
    taken = next((file for file in files if file.exists() and file.stat().st_size), None)
    if taken and not _is_earlier_export(out):
        raise TightboxError(f"{taken} exists and is not an export by tightbox. Move it, or name another file to write.")


def _is_earlier_export(path: Path) -> bool:
    """ONNX starts with the name of its producer, and OpenVINO with that of the graph."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(rb'^..\x12\x08tightbox|<net name="tightbox"', file.read(256), re.DOTALL) is not None
