"""The image files that paths, folders and patterns stand for, and a distinct name for each."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from tightbox.errors import TightboxError
from tightbox.images import find_images, is_image_name


def find_sources(sources: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Every image named, once each, in the order given. Folders are searched to any depth."""
    paths: dict[Path, Path] = {}
    for source in sources:
        for path in _expand(Path(source).expanduser()):
            paths.setdefault(absolute(path), path)
    if not paths:
        raise TightboxError("No images were given. Name image files, folders or patterns.")
    return list(paths.values())


def absolute(path: Path) -> Path:
    """Without following links, so that a linked image keeps the name that its dataset knows it by."""
    return Path(os.path.normpath(path.absolute()))


def _expand(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if source.is_dir():
        found = list(find_images(source))
    elif glob.escape(str(source)) != str(source):
        matches = sorted(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207 (Path.glob takes no root)
        found = [path for path in matches if is_image_name(path.name) and path.is_file()]
        found = found or [path for folder in matches if folder.is_dir() for path in find_images(folder)]
    else:
        raise TightboxError(f"There is no file or folder at {source}. Check the path.")
    if not found:
        raise TightboxError(f"There are no images in {source}. Name image files, or a folder that holds some.")
    return found


def output_paths(images: Sequence[Path], folder: Path, suffix: str) -> dict[Path, Path]:
    """A file in `folder` for each image, laid out as the images are below the folder that they share.

    Images that differ only in their suffix keep it: `a.png` and `a.jpg` give `a.png.txt` and `a.jpg.txt`.
    """
    full = [absolute(image) for image in images]
    root = os.path.commonpath([path.parent for path in full])
    relative = [path.relative_to(root) for path in full]
    # Compared without case, as some file systems do.
    uses = Counter(str(path.with_suffix("")).casefold() for path in relative)
    taken: set[str] = set()
    targets = {}
    for image, path in zip(images, relative, strict=True):
        name = str(path.with_suffix(""))
        if uses[name.casefold()] > 1:
            name = str(path)
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        targets[image] = folder / (name + suffix)
    return targets
