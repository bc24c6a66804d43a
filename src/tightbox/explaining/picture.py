"""Drawing an explanation: the whole image, and a close-up of each box with its buckets' scores in the margins."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from tightbox.drawing import font_file
from tightbox.evaluation.bucket_study import Placements
from tightbox.evaluation.sides import SIDES
from tightbox.evaluation.sweep import Floats
from tightbox.inference.overlap import iou
from tightbox.inference.resizing import resize, scaled_size

if TYPE_CHECKING:
    from tightbox.explaining.explanation import Explanation

# Lengths are in inches, of 100 pixels each.
_CELL, _PHOTO, _BARS, _GAP, _HEADING, _LEGEND = 5.6, 4.2, 0.62, 0.06, 0.62, 0.75
_PAGE, _INK, _MUTED = "#11151c", "#e6eaf1", "#9aa5b7"
_BOX, _PRIOR, _BUCKET = "#2bef7c", "#ffffff", "#ffb02e"
_KEY_KINDS = (("centre", "o", "#ffe94d"), ("top-left corner", "s", "#45c3ff"), ("bottom-right corner", "D", "#ff6ad5"))
_RIM = [withStroke(linewidth=3, foreground="#00000090")]
_MOST_NUMBERED = 100
_SAME_PLACE = 0.8  # IoU above which boxes share a tag, or one would hide the other
_CONTEXT = 0.25  # of a box, around it, where no buckets set the close-up's extent


def draw_explanation(explanation: "Explanation", rows: Sequence[int]) -> NDArray[np.uint8]:
    columns = 2 if len(rows) in (0, 1, 2, 4) else 3
    is_beside = len(rows) == 1  # the whole image shares a line with a lone close-up
    lines = 0 if is_beside else math.ceil(len(rows) / columns)
    height, width = explanation.image.shape[:2]
    room = (1 if is_beside else columns) * _CELL - 0.6
    scale = min(room / width, (_CELL - _HEADING - 0.2 if is_beside else 6.4) / height)
    top = _CELL if is_beside else height * scale + _HEADING + 0.2
    figure = Figure((columns * _CELL, _LEGEND + top + lines * _CELL), dpi=100, facecolor=_PAGE)
    canvas = FigureCanvasAgg(figure)
    whole = _axes(figure, 0.3 + (room - width * scale) / 2, _LEGEND + _HEADING - 0.15, width * scale, height * scale)
    _overview(whole, explanation, rows)
    for place, row in enumerate(rows):
        line, column = divmod(place, columns)
        corner = (_CELL, _LEGEND) if is_beside else (column * _CELL, _LEGEND + top + line * _CELL)
        _close_up(figure, *corner, explanation, row)
    _legend(figure, explanation)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    across, down = figure.get_size_inches()
    axes = figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
    axes.set_axis_off()
    return axes


def _overview(axes: Axes, explanation: "Explanation", rows: Sequence[int]) -> None:
    height, width = explanation.image.shape[:2]
    _photo(axes, explanation, np.array([0, 0, width, height]), key_size=70)
    found = explanation.detections
    numbered = np.array(sorted({*range(min(len(found), _MOST_NUMBERED)), *rows}), int)
    boxes, tags = found.boxes[numbered], defaultdict(list)
    for row, box in zip(numbered.tolist(), boxes, strict=True):
        _outline(axes, box, _BOX, linewidth=1.6 if row in rows else 0.8)
        tags[(iou(box, boxes) > _SAME_PLACE).argmax()].append(str(row))
    style = {"facecolor": _BOX, "edgecolor": "none", "pad": 1.5}
    for place, numbers in reversed(tags.items()):
        right, top = boxes[place, [2, 1]]
        axes.text(right, top, ", ".join(numbers), ha="right", va="bottom", size=9, color="black", bbox=style, zorder=5)
    summary = {0: "Nothing reaches the threshold", 1: "1 box"}.get(len(found), f"{len(found)} boxes, best first")
    axes.set_title(summary, color=_INK, size=13)


def _close_up(figure: Figure, left: float, top: float, explanation: "Explanation", row: int) -> None:
    found, placed = explanation.detections[row], explanation.buckets
    box = found.boxes[0].astype(np.float64)
    if placed:
        lines = placed.lines[row]
        reach = 2 * lines[:, 0] - lines[:, 1]
        window = np.append(np.minimum(reach, box)[:2], np.maximum(reach, box)[2:])
    else:
        window = box + _CONTEXT * (box - box[[2, 3, 0, 1]])
    # A thin box is stretched to at least half the panel, or its buckets could not be told apart.
    extent = window[2:] - window[:2]
    width, height = _PHOTO * (extent / extent.max()).clip(0.5)
    x, y = left + (_CELL - width - _BARS) / 2, top + _HEADING + _BARS
    axes = _axes(figure, x, y, width, height)
    _photo(axes, explanation, window, key_size=170)
    name = " ".join(found.class_names[0].split())
    name = name if len(name) <= 28 else name[:27] + "\N{HORIZONTAL ELLIPSIS}"
    _heading(figure, left + _CELL / 2, top + 0.2, f"{row}: {name}  {found.scores[0]:.2f}", _INK, 13)
    if placed:
        above, beside = (
            _axes(figure, x, y - _BARS, width, _BARS - _GAP),
            _axes(figure, x + width + _GAP, y, _BARS, height),
        )
        above.set(xlim=axes.get_xlim(), ylim=(0, 1))
        beside.set(xlim=(0, 1), ylim=axes.get_ylim())
        _buckets(axes, above, beside, placed, row)
        _outline(axes, placed.priors[row], _PRIOR, linestyle=(0, (4, 3)), linewidth=1.2)
        sure = "  ".join(f"{side} {value:.2f}" for side, value in zip(SIDES, placed.confidence[row], strict=True))
        _heading(figure, left + _CELL / 2, top + 0.45, f"Confidence: {sure}", _MUTED, 10)
    _outline(axes, box, _BOX, linewidth=1.6)


def _buckets(photo: Axes, above: Axes, beside: Axes, placed: Placements, row: int) -> None:
    """Each bucket is a band along its side, as opaque as its score, and a bar in the margin."""
    priors = placed.priors[row]
    for side, (lines, chances) in enumerate(zip(placed.lines[row], placed.chances[row], strict=True)):
        step, is_upright = abs(lines[1] - lines[0]), side % 2 == 0
        bars = above.bar if is_upright else beside.barh
        bars(lines, np.ones_like(lines), 0.88 * step, color="#222a36")
        bars(lines, chances, 0.88 * step, color=_BUCKET)
        for line, chance in zip(lines, chances, strict=True):
            band = priors.copy()
            band[side % 2 :: 2] = line - step / 2, line + step / 2
            photo.add_patch(_rectangle(band, facecolor=_BUCKET, alpha=0.45 * chance, linewidth=0))
        final = above.axvline if is_upright else beside.axhline
        final(placed.boxes[row, side], color=_BOX, linewidth=1.4)
        inner = lines[len(lines) * 2 // 3]
        x, y = (inner, 0.8) if is_upright else (0.55, inner)
        (above if is_upright else beside).text(x, y, SIDES[side], color=_MUTED, size=8, ha="center", va="center")


def _photo(axes: Axes, explanation: "Explanation", window: Floats, key_size: int) -> None:
    """The part of the image in an xyxy window, with the keys that lie there."""
    height, width = explanation.image.shape[:2]
    left, top = np.floor(window[:2]).clip(0, [width - 1, height - 1]).astype(int)
    right, bottom = np.ceil(window[2:]).clip([left + 1, top + 1], [width, height]).astype(int)
    pixels = explanation.image[top:bottom, left:right]
    if (scale := max(axes.bbox.width / (right - left), axes.bbox.height / (bottom - top))) < 1:
        pixels = resize(pixels, scaled_size(bottom - top, right - left, scale))
    axes.imshow(pixels, extent=(left, right, bottom, top), aspect="auto", interpolation="bilinear")
    if explanation.keys is not None:
        for keys, (_, marker, color) in zip(explanation.keys, _KEY_KINDS, strict=True):
            x, y, scores = keys[::-1].T
            faded = (0.25 + 3 * scores).clip(0, 1)  # there is a fixed number of keys, and most of them mark nothing
            axes.scatter(
                x, y, key_size * scores, color, marker=marker, alpha=faded, edgecolors="black", lw=0.6, zorder=4
            )
    axes.set(xlim=window[::2], ylim=window[:0:-2])


def _rectangle(box: NDArray[Any], **style: Any) -> Rectangle:
    return Rectangle((box[0], box[1]), box[2] - box[0], box[3] - box[1], **style)


def _outline(axes: Axes, box: NDArray[Any], color: str, **style: Any) -> None:
    axes.add_patch(_rectangle(box, fill=False, edgecolor=color, path_effects=_RIM, zorder=2, **style))


def _heading(figure: Figure, x: float, y: float, text: str, color: str, size: int) -> None:
    letters = frozenset(letter for letter in text if not letter.isascii())
    font = FontProperties(fname=font_file(letters) if letters else None, size=size)
    across, down = figure.get_size_inches()
    figure.text(x / across, 1 - y / down, text, color=color, font=font, ha="center", va="center", parse_math=False)


def _legend(figure: Figure, explanation: "Explanation") -> None:
    handles: list[Line2D | Patch] = [Line2D([], [], color=_BOX, label="final box")]
    if explanation.buckets:
        handles.append(Line2D([], [], color=_PRIOR, linestyle="--", label="box given to SABL"))
        handles.append(Patch(color=_BUCKET, label="a bucket's score, 0 to 1"))
    if explanation.keys is not None:
        for name, marker, color in _KEY_KINDS:
            handles.append(
                Line2D([], [], color=color, marker=marker, linestyle="", label=f"{name} key, sized by score")
            )
    order = handles if len(handles) < 6 else [handles[place] for place in (0, 3, 1, 4, 2, 5)]  # filled by column
    figure.legend(handles=order, loc="upper center", ncols=3, frameon=False, labelcolor=_INK, fontsize=10.5)
