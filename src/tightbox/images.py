"""Find image files and turn any picture into upright 8-bit RGB, by one rule for every command."""

import io
import os
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from tightbox.errors import TightboxError
from tightbox.videos import is_video_name

MAX_PIXELS = 250_000_000
IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in [
        "avif",
        "bmp",
        "dib",
        "gif",
        "jfif",
        "jp2",
        "jpe",
        "jpeg",
        "jpg",
        "mpo",
        "pbm",
        "pgm",
        "png",
        "pnm",
        "ppm",
        "tif",
        "tiff",
        "webp",
    ]
)
_DECODERS = ("JPEG", "PNG", "BMP", "DIB", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_LITTER_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"})
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_EXIF, _SCAN, _FRAMES = 0xE1, 0xDA, (0xC0, 0xC1, 0xC2)  # JPEG segment markers
_HEADER_BYTES = 8192
_STUCK_SHARE = 1e-4
_MAX_LINKS_TO_A_FOLDER = 16  # several splits may link to one folder, but a web of links has no end

# Pillow's own guard starts at 89 megapixels, which aerial and medical images pass. Ours replaces it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

FilePath = str | os.PathLike[str]
ImageSource = FilePath | Image.Image | NDArray[Any]


class Header(NamedTuple):
    """An image's upright size, and the EXIF orientation (1 to 8) that turns its stored pixels upright."""

    height: int
    width: int
    orientation: int


def read_image(path: FilePath) -> NDArray[np.uint8]:
    """Decode a file, whatever its suffix says, to upright RGB [H, W, 3]."""
    if is_video_name(os.fspath(path)):
        raise TightboxError(f"{path}: a video, not an image. For a video, use tightbox.predict_video.")
    with _naming_failures(path):
        data = Path(path).read_bytes()
        # OpenCV is the faster decoder, but paints a cut-off file grey where Pillow refuses it.
        is_whole_jpeg = data.startswith(_JPEG_START) and data.endswith(_JPEG_END)
        if is_whole_jpeg and (pixels := _decode_jpeg(data, path)) is not None:
            return pixels
        with _open(io.BytesIO(data), path) as image:
            return _decode_deep_colour(image, data) if _has_deep_colour(image) else _from_pillow(image)


def to_rgb(source: ImageSource) -> NDArray[np.uint8]:
    """RGB [H, W, 3] from a path, a PIL image or an array (grey, grey and alpha, RGB or RGBA; any number type)."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, Image.Image):
        raise TightboxError(f"An image must be a path, a PIL image or a NumPy array, not {type(source).__name__}.")
    filename = getattr(source, "filename", "")
    if filename and _has_deep_colour(source):
        return read_image(filename)
    with _naming_failures(filename or "The PIL image"):
        return _from_pillow(source)


def read_header(path: FilePath) -> Header:
    """Size and orientation, without decoding any pixels."""
    try:
        with open(path, "rb", buffering=0) as raw:  # noqa: PTH123 (making a Path would double the cost)
            if header := _plain_jpeg_header(raw.read(_HEADER_BYTES)):
                return header
            raw.seek(0)
            return _header_of(_open(io.BufferedReader(raw), path))
    except Exception:
        with _naming_failures(path):
            raise


def image_size(path: FilePath) -> tuple[int, int]:
    """Upright (height, width), from the header alone."""
    return read_header(path)[:2]


def verify_image(path: FilePath) -> None:
    """Raise if a file is cut off or damaged. Whole JPEGs and PNGs are passed without being decoded."""
    with _naming_failures(path), Path(path).open("rb") as file:
        if file.read(2) == _JPEG_START:
            read_header(path)
            file.seek(-2, os.SEEK_END)
            if file.read() == _JPEG_END:
                return
        elif (image := _open(file, path)).format == "PNG":
            image.verify()
            return
    read_image(path)


def find_images(folder: FilePath) -> list[Path]:
    """Every image under a folder, sorted."""
    return [Path(parent, name) for parent, names in walk(folder) for name in names if is_image_name(name)]


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def walk(folder: FilePath, depth: int = 64) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder with its sorted file names. Links are followed; hidden files and litter are passed over."""
    visits: Counter[str] = Counter()
    pending: list[tuple[str, tuple[str, ...]]] = [(os.fspath(folder), ())]
    while pending:
        path, above = pending.pop()
        visits[real := os.path.realpath(path)] += 1
        if real in above or visits[real] > _MAX_LINKS_TO_A_FOLDER:
            continue
        try:
            with os.scandir(path) as listing:
                entries = [(entry.name, entry.is_dir()) for entry in listing if not entry.name.startswith(".")]
        except OSError as error:
            if above:
                continue
            raise TightboxError(f"{folder}: cannot list this folder ({error.strerror}).") from error
        yield path, sorted(name for name, is_folder in entries if not is_folder)
        inner = [
            name for name, is_folder in entries if is_folder and name not in _LITTER_FOLDERS and len(above) < depth
        ]
        pending += [(str(Path(path, name)), (*above, real)) for name in sorted(inner, reverse=True)]


@contextmanager
def _naming_failures(path: FilePath) -> Iterator[None]:
    try:
        yield
    except TightboxError:
        raise
    except FileNotFoundError as error:
        raise TightboxError(f"{path}: no such image.") from error
    except IsADirectoryError as error:
        raise TightboxError(f"{path}: a folder, not an image. For a folder, use tightbox.predict.") from error
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Image.UnidentifiedImageError as error:
        raise TightboxError(f"{path}: not a readable image. Replace it, or save it as JPEG or PNG.") from error
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files
        cause = getattr(error, "strerror", None) or error
        raise TightboxError(f"{path}: the image cannot be read ({cause}). Replace or remove it.") from error


def _too_large(path: FilePath) -> TightboxError:
    return TightboxError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into parts.")


def _open(file: BinaryIO, path: FilePath) -> Image.Image:
    Image.init()
    image = Image.open(file, formats=[name for name in _DECODERS if name in Image.OPEN])
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(path)
    return image


def _plain_jpeg_header(data: bytes) -> Header | None:
    """Most datasets' files are JPEGs without metadata, whose header this reads several times faster than Pillow."""
    at, height, width, channels = 2, 0, 0, 0
    while at + 10 <= len(data) and data[at] == 0xFF and (marker := data[at + 1]) not in (_EXIF, 0xFF):
        if marker == _SCAN:
            is_plain = data.startswith(_JPEG_START) and 0 < height * width <= MAX_PIXELS and channels != 4
            return Header(height, width, 1) if is_plain else None
        if marker in _FRAMES:
            height, width, channels = struct.unpack_from(">HHB", data, at + 5)
        at += 2 + 256 * data[at + 2] + data[at + 3]
    return None


def _decode_jpeg(data: bytes, path: FilePath) -> NDArray[np.uint8] | None:
    if (header := _plain_jpeg_header(data)) is None:
        image = _open(io.BytesIO(data), path)
        if image.mode == "CMYK":
            return None
        header = _header_of(image)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    return None if pixels is None else _turn_upright(pixels, header.orientation)


def _orientation(image: Image.Image) -> int:
    try:
        # The base method, because PNG's own decodes the whole image in search of a tag that viewers would ignore.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return 1  # viewers show a photo with broken EXIF data as it is stored
    return int(tag) if tag in range(1, 9) else 1


def _header_of(image: Image.Image) -> Header:
    orientation = _orientation(image)
    if orientation > 4 and image.format != "TIFF":  # Pillow turns TIFFs itself
        return Header(image.width, image.height, orientation)
    return Header(image.height, image.width, orientation)


def _turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[np.uint8]:
    if orientation > 4:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else np.asarray(cv2.flip(pixels, flip))


def _has_deep_colour(image: Image.Image) -> bool:
    """Whether this is 16-bit colour, of which Pillow keeps only the high byte: 12-bit data would come out black."""
    tiles = getattr(image, "tile", None)
    return bool(tiles) and image.mode in ("RGB", "RGBA") and ";16" in str(tiles) and image.format in ("PNG", "TIFF")


def _decode_deep_colour(image: Image.Image, data: bytes) -> NDArray[np.uint8]:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise OSError("damaged 16-bit data")
    rgb = _from_array(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])
    return rgb if image.format == "TIFF" else _turn_upright(rgb, _orientation(image))


def _from_pillow(image: Image.Image) -> NDArray[np.uint8]:
    orientation = 1 if image.format == "TIFF" else _orientation(image)
    if not image.mode.startswith(("I", "F")):
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return _turn_upright(_from_array(np.array(image)), orientation)


def _from_array(array: NDArray[Any]) -> NDArray[np.uint8]:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size or pixels.dtype.kind not in "buif":
        raise TightboxError(
            f"An image array must hold numbers as [height, width] or [height, width, 1 to 4 channels]; "
            f"this one is {array.dtype} {list(array.shape)}."
        )
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise _too_large("The image")
    has_alpha = pixels.shape[2] % 2 == 0
    colour = np.ascontiguousarray(_to_eight_bits(pixels[..., :-1] if has_alpha else pixels))
    if colour.shape[2] == 1:
        colour = np.asarray(cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB))
    return _over_white(colour, pixels[..., -1]) if has_alpha else colour


def _over_white(colour: NDArray[np.uint8], alpha: NDArray[Any]) -> NDArray[np.uint8]:
    """What a viewer shows. A constant alpha channel draws nothing, so it is dropped."""
    if alpha.min() == alpha.max():
        return colour
    opaque = 255 if alpha.dtype == np.uint8 else float(alpha.max())
    opacity = cv2.convertScaleAbs(alpha.astype(np.float32), alpha=255 / opaque)
    return ~np.asarray(cv2.multiply(~colour, cv2.cvtColor(opacity, cv2.COLOR_GRAY2RGB), scale=1 / 255), np.uint8)


def _value_range(values: NDArray[np.float32]) -> tuple[float, float]:
    """Without the few dead and hot pixels of a sensor, one of which would crush all the rest."""
    step = max(1, min(values.shape[:2]) // 512)  # a sample tells as much, and sorting is slow
    low, high = np.quantile(values[::step, ::step], [_STUCK_SHARE, 1 - _STUCK_SHARE], method="nearest").tolist()
    return (low, high) if low < high else (float(values.min()), float(values.max()))


def _to_eight_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale by the bit depth that the values use, or stretch them where that would leave little contrast."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = _value_range(values)
    depths = (1, 8, 10, 12, 14, 16) if pixels.dtype.kind in "bf" else (8, 10, 12, 14, 16)
    black, white = 0.0, next((2.0**depth - 1 for depth in depths if high < 2**depth - 0.99), high)
    # Thermal and medical sensors fill a narrow band of a deep range.
    if low < high and (low < 0 or (white > 255 and high - low < white / 4)):
        black, white = low, high
    values -= black
    values *= 255 / (white - black)
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)
