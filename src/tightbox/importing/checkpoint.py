"""Reading another library's .pth file without running anything in it."""

import pickletools
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from tightbox.errors import TightboxError

LEGACY_PICKLES = 4  # before torch 1.6: a magic number, a protocol, system facts, and then the object


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    config: str | None  # Python source, which is only ever parsed
    names: tuple[str, ...] | None


class Inert:
    """Stands in for any class or function that the file names, such as MMEngine's training logs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_checkpoint(path: Path) -> Checkpoint:
    content = _load(path)
    outer = content if isinstance(content, dict) else {}
    tensors = outer.get("state_dict", outer)
    if not isinstance(tensors, dict) or not tensors or not all(isinstance(t, Tensor) for t in tensors.values()):
        raise TightboxError(f"{path} holds no `state_dict` of tensors. Name a checkpoint that MMDetection wrote.")
    meta = _mapping(outer.get("meta"))
    config = meta.get("cfg") or meta.get("config")
    dataset = _mapping(meta.get("dataset_meta"))
    names = dataset.get("classes") or dataset.get("CLASSES") or meta.get("CLASSES")
    if isinstance(names, str):  # a config's ("cat") lacks the comma that would make it a tuple
        names = [names]
    return Checkpoint(
        {str(name).removeprefix("module."): tensor for name, tensor in tensors.items()},
        config if isinstance(config, str) else None,
        tuple(map(str, names)) if isinstance(names, list | tuple) else None,
    )


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _load(path: Path) -> object:
    if not path.is_file():
        raise TightboxError(f"There is no checkpoint at {path}. Name a .pth file.")
    try:
        with torch.serialization.safe_globals([(Inert, name) for name in _named_globals(path)]):
            # Mapped, the optimizer's state is never read at all.
            return torch.load(path, map_location="cpu", weights_only=True, mmap=_is_archive(path))
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise TightboxError(
            f"{path} is not a PyTorch checkpoint that can be read without running code, or it is damaged or cut short. "
            "Download it again, or save only its `state_dict` and `meta` to a new file."
        ) from error


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _named_globals(path: Path) -> set[str]:
    """torch's own list of these covers only its newer format, and most published checkpoints are older."""

    def scan(file: IO[bytes], pickles: int) -> set[str]:
        found = {str(name) for _ in range(pickles) for op, name, _ in pickletools.genops(file) if op.name == "GLOBAL"}
        return {
            name.replace(" ", ".").replace("__builtin__", "builtins").replace("copy_reg", "copyreg") for name in found
        }

    with path.open("rb") as file:
        if not _is_archive(path):
            return scan(file, LEGACY_PICKLES)
        with zipfile.ZipFile(file) as archive:
            return scan(archive.open(next(name for name in archive.namelist() if name.endswith("data.pkl"))), 1)
