"""Finding a model file and reading the spec in its metadata, without torch."""

import os
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open

from tightbox.errors import TightboxError
from tightbox.model_hub import download, is_on_hub
from tightbox.spec import FORMAT_VERSION, ModelSpec

METADATA_KEY = "tightbox"
RUN_MODEL = "model.safetensors"
DEFAULT_MODEL = "tight-s"
BUNDLED_NAMES = ("tight-n", "tight-s")
EXPORT_SUFFIXES = (".onnx", ".xml")
WEIGHTS_FOLDER = Path(__file__).parent / "weights"

_CHECKPOINT_SUFFIXES = {".pth", ".pt", ".ckpt"}
_HEADER_LENGTH_BYTES = 8


class _Versioned(msgspec.Struct):
    format_version: int = FORMAT_VERSION


def locate(source: str | os.PathLike[str] | None = None) -> Path:
    """The file that a path, a run's folder, a bundled name or an `hf://` address stands for; None is the default."""
    if source is None:
        return _bundled(DEFAULT_MODEL)
    if is_on_hub(os.fspath(source)):
        return download(os.fspath(source), RUN_MODEL)
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if (path / RUN_MODEL).is_file():
        return path / RUN_MODEL
    if source in BUNDLED_NAMES:
        return _bundled(str(source))
    if path.is_dir():
        raise TightboxError(f"{path} holds no {RUN_MODEL}. Name a model file, or a folder that `tightbox train` wrote.")
    raise TightboxError(
        f"There is no model at {path}. Name a model file, a folder that `tightbox train` wrote, "
        f"or a bundled model ({', '.join(BUNDLED_NAMES)})."
    )


def is_export(path: Path) -> bool:
    return path.suffix.lower() in EXPORT_SUFFIXES


def _bundled(name: str) -> Path:
    path = WEIGHTS_FOLDER / f"{name}.safetensors"
    if not path.is_file():
        raise TightboxError(
            f"This installation has no bundled weights for {name}. "
            "Name a model file, or make one with `tightbox train`."
        )
    return path


def encode_spec(spec: ModelSpec) -> dict[str, str]:
    """The metadata to store beside the weights."""
    return {METADATA_KEY: msgspec.json.encode(spec).decode()}


def decode_spec(metadata: dict[str, str], path: str | os.PathLike[str]) -> ModelSpec:
    """The spec in the metadata of the file at `path`, which only serves the messages."""
    if METADATA_KEY not in metadata:
        raise TightboxError(
            f"{path} holds weights but is not a tightbox model: it has no description of the network. "
            "Use a file written by `tightbox train`, `import` or `export`."
        )
    text = metadata[METADATA_KEY]
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise TightboxError(
                f"{path} has model format {version}, and this tightbox reads up to {FORMAT_VERSION}. Upgrade tightbox."
            )
        return msgspec.json.decode(text, type=ModelSpec)
    except msgspec.DecodeError as error:
        raise TightboxError(
            f"{path} describes its network in a way that this tightbox can't read ({error}). "
            "Use the version that wrote it, or a later one."
        ) from error


def read_spec(path: str | os.PathLike[str]) -> ModelSpec:
    """The spec of a safetensors model file. Only the header is read."""
    path = Path(path)
    if is_export(path):
        raise TightboxError(
            f"{path} is an export, which can only be run. Name the .safetensors model that it was exported from."
        )
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise TightboxError(why_unreadable(path)) from error
    return decode_spec(metadata, path)


def why_unreadable(path: Path) -> str:
    if not path.is_file():
        return f"There is no model file at {path}. Check the path."
    if path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        return (
            f"{path} is a PyTorch checkpoint, not a tightbox model. If MMDetection or RelationNet++ wrote it, "
            "convert it with `tightbox import CHECKPOINT --out model.safetensors`."
        )
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        return f"{path} is a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`."
    if is_export(path):
        return f"{path} is cut short, damaged or no model at all. Copy or export it again."
    if path.suffix.lower() == ".bin" and path.with_suffix(".xml").is_file():
        return f"{path} holds only the weights of an OpenVINO export. Name {path.with_suffix('.xml')}."
    if not start or start[_HEADER_LENGTH_BYTES:].startswith(b'{"'):
        return f"{path} is cut short or damaged. Copy or download it again."
    return f"{path} is not a model file. Name the {RUN_MODEL} that `tightbox train` wrote."
