"""Boxes and captions on pictures."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

Color = tuple[int, int, int]

_GOLDEN_RATIO = 0.618034
_MIN_TEXT_PIXELS = 11
_SHEET_GAP = 4
_SHEET_COLOR = (32, 32, 32)


def class_color(label: int) -> Color:
    """A bright colour that differs from those of nearby labels."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + label * _GOLDEN_RATIO) % 1, 0.8, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(
    image: NDArray[np.uint8], boxes: ArrayLike, labels: ArrayLike, captions: Sequence[str] | None = None
) -> NDArray[np.uint8]:
    """A copy of an RGB image with xyxy boxes [N, 4], coloured by label. Earlier boxes lie on top."""
    picture = image.copy()  # a round trip through Pillow would cost a video frame more than all its boxes
    height, width = picture.shape[:2]
    corners = np.asarray(boxes, dtype=np.float64).reshape(-1, 4).round().astype(int).tolist()
    colors = [class_color(label) for label in np.asarray(labels).tolist()]
    line = max(1, round(max(height, width) / 400))
    for (left, top, right, bottom), color in zip(corners[::-1], colors[::-1], strict=True):
        # The line lies outside the box, so that it hides none of the object and shows how the box fits.
        rows = slice(min(max(top - line, 0), height - 1), max(max(top, bottom) + line, 1))
        columns = slice(min(max(left - line, 0), width - 1), max(max(left, right) + line, 1))
        framed = picture[rows, columns]
        framed[:line] = framed[-line:] = framed[:, :line] = framed[:, -line:] = color
    if captions is not None:
        text_size = max(_MIN_TEXT_PIXELS, round(max(height, width) / 55))
        for box, color, caption in zip(corners[::-1], colors[::-1], captions[::-1], strict=True):
            if caption:
                _paste_above(picture, _tag(caption, color, text_size), box[0] - line, box[1])
    return picture


def _paste_above(picture: NDArray[np.uint8], tag: NDArray[np.uint8], left: int, bottom: int) -> None:
    """As near to the corner as the picture's edges allow."""
    height, width = tag.shape[:2]
    left, top = max(0, min(left, picture.shape[1] - width)), max(0, bottom - height)
    place = picture[top : top + height, left : left + width]
    place[:] = tag[: place.shape[0], : place.shape[1]]


@lru_cache(maxsize=64)
def _tag(text: str, color: Color, size: int) -> NDArray[np.uint8]:
    text = " ".join(text.split())
    font = _font(frozenset(letter for letter in text if not letter.isascii()), size)
    padding = max(1, size // 6)
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * padding, size + 2 * padding), color)
    is_light = 0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2] > 140
    ImageDraw.Draw(tag).text((padding, tag.height / 2), text, "black" if is_light else "white", font, anchor="lm")
    return np.asarray(tag)


@lru_cache(maxsize=256)
def _font(letters: frozenset[str], size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font for ASCII; otherwise the installed font that lacks the fewest of `letters`."""
    if not letters:
        return ImageFont.load_default(size)
    return ImageFont.truetype(font_file(letters), size)


@lru_cache(maxsize=256)
def font_file(letters: frozenset[str]) -> str:
    from matplotlib import font_manager, ft2font

    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    upright.sort(key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.weight != 400))
    best, fewest = upright[0].fname, len(letters)
    for font in upright:
        # Matplotlib's Last Resort font has a placeholder for every letter.
        if font.name.startswith("Last Resort"):
            continue
        face = ft2font.FT2Font(font.fname)
        missing = sum(face.get_char_index(ord(letter)) == 0 for letter in letters)
        if missing < fewest:
            best, fewest = font.fname, missing
        if fewest == 0:
            break
    return best


def contact_sheet(images: Sequence[NDArray[np.uint8]], columns: int = 4, max_cell: int = 1024) -> NDArray[np.uint8]:
    """One or more RGB images in a grid. Those with a side above `max_cell` are scaled down to it."""
    pictures = [Image.fromarray(image) for image in images]
    pictures = [ImageOps.contain(p, (max_cell, max_cell)) if max(p.size) > max_cell else p for p in pictures]
    width = max(picture.width for picture in pictures) + _SHEET_GAP
    height = max(picture.height for picture in pictures) + _SHEET_GAP
    columns = min(columns, len(pictures))
    rows = -(-len(pictures) // columns)
    sheet = Image.new("RGB", (columns * width, rows * height), _SHEET_COLOR)
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        margin_x, margin_y = (width - picture.width) // 2, (height - picture.height) // 2
        sheet.paste(picture, (column * width + margin_x, row * height + margin_y))
    return np.array(sheet)
