"""Cutting a large image into overlapping tiles, and joining what is found in them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from tightbox.detections import Detections
from tightbox.inference.overlap import area, intersection, iou
from tightbox.inference.views import Window

OVERLAP = 0.2  # the least share of a tile that its neighbour also sees
_EDGE = 0.015  # a side within this share of a tile from a seam may have been cut by it
_SAME_IOU = 0.5
_PIECE_IOU = 0.3  # pieces of a rounded or slanted object agree less than two sights of a whole one
_PIECE_SAY = 0.3  # a piece extends a box if it has this share of the box's score
_OVERVIEW_SAY = 0.5  # the same, between a box from the tiles and one from the whole image
_INSIDE = 0.8
_SIDE_TOLERANCE = 0.1
_OUTWARD = np.array([-1, -1, 1, 1], np.float32)

# Boxes down to this share of the threshold can change those above it, so the network must report them.
SCORE_REACH = _PIECE_SAY * _OVERVIEW_SAY

Sides = NDArray[np.bool_]  # [N, 4], in the order of a box's coordinates


def tile_windows(height: int, width: int, side: int) -> list[Window]:
    """Evenly spread tiles of equal size that cover the image."""
    return [
        Window(left, top, min(left + side, width), min(top + side, height))
        for top in _starts(height, side)
        for left in _starts(width, side)
    ]


def _starts(length: int, side: int) -> list[int]:
    slack = max(0, length - side)
    return np.linspace(0, slack, ceil(slack / (side * (1 - OVERLAP))) + 1).round().astype(int).tolist()


def merge_tiles(by_tile: Sequence[Detections], windows: Sequence[Window], overview: Detections) -> Detections:
    """One box an object, from the tiles' detections and those in the whole image, all in the image's pixels."""
    frames = np.array(windows, np.float32)
    side = max(windows[0].size)
    found = Detections.concatenate(by_tile)
    tiles = np.repeat(np.arange(len(windows)), [len(part) for part in by_tile])
    cut, sliver = _cut_sides(found.boxes, frames, tiles, _EDGE * side)
    found, tiles, cut = found[~sliver], tiles[~sliver], cut[~sliver]
    joined, still_cut, pieced = _join(found, tiles, cut, _links(found, frames, tiles, cut), _EDGE * side)
    # Anything smaller than the overlap lies whole in some tile, which sees it better.
    large = (overview.boxes[:, 2:] - overview.boxes[:, :2]).max(axis=1) > OVERLAP * side
    return _add_overview(joined, still_cut, pieced, overview[large].best_first(), frames.max() / side).best_first()


def _cut_sides(
    boxes: NDArray[np.float32], frames: NDArray[np.float32], tiles: NDArray[np.int64], margin: float
) -> tuple[Sides, NDArray[np.bool_]]:
    """Which sides lie on a seam, and which boxes are slivers: cut, and seen with more of the object next door."""
    cut = np.zeros((len(boxes), 4), bool)
    sliver = np.zeros(len(boxes), bool)
    for side, sign in enumerate(_OUTWARD):
        opposite = (side + 2) % 4
        # Along this side's outward direction: where each row or column of tiles ends, and where the next begins.
        ends = np.unique(sign * frames[:, side])
        next_starts = np.append(np.unique(sign * frames[:, opposite])[1:], np.inf)
        place = np.searchsorted(ends, sign * frames[tiles, side])
        cut[:, side] = (place < len(ends) - 1) & (sign * boxes[:, side] > ends[place] - margin)
        # Where tiles nearly coincide, a box can touch the seams of both; it must stay in one of them.
        sliver |= cut[:, side] & (sign * boxes[:, opposite] > next_starts[place] + 2 * margin)
    return cut, sliver


def _links(
    found: Detections, frames: NDArray[np.float32], tiles: NDArray[np.int64], cut: Sides
) -> dict[int, list[int]]:
    """For each box, the boxes of its class in other tiles that agree with it where both tiles see, closest first."""
    rows = np.split(np.arange(len(found)), np.searchsorted(tiles, np.arange(1, len(frames))))
    occupied = np.unique(tiles)
    is_piece = np.asarray(cut.any(axis=1))
    pairs: list[tuple[float, int, int]] = []
    for index, tile in enumerate(occupied):
        later = occupied[index + 1 :]
        shared = intersection(frames[tile], frames[later])
        touching = area(shared) > 0
        for neighbour, region in zip(later[touching], shared[touching], strict=True):
            ours, theirs = rows[tile], rows[neighbour]
            our_parts, their_parts = intersection(found.boxes[ours], region), intersection(found.boxes[theirs], region)
            ours, our_parts = ours[area(our_parts) > 0], our_parts[area(our_parts) > 0]
            agreement = iou(our_parts[:, None], their_parts)
            needed = np.where(is_piece[ours, None] & is_piece[theirs], _PIECE_IOU, _SAME_IOU)
            first, second = np.nonzero((agreement >= needed) & (found.labels[ours, None] == found.labels[theirs]))
            pairs += zip(agreement[first, second].tolist(), ours[first].tolist(), theirs[second].tolist(), strict=True)
    links = defaultdict(list)
    for _, one, other in sorted(pairs, reverse=True):
        links[one].append(other)
        links[other].append(one)
    return links


def _join(
    found: Detections, tiles: NDArray[np.int64], cut: Sides, links: dict[int, list[int]], margin: float
) -> tuple[Detections, Sides, NDArray[np.bool_]]:
    """Grow each box, best first, by the pieces linked to it. Also gives the sides left cut, and who met a seam."""
    boxes, still_cut, pieced = found.boxes.copy(), cut.copy(), np.asarray(cut.any(axis=1))
    scores, tile_of, is_piece = found.scores.tolist(), tiles.tolist(), pieced.tolist()
    kept = np.ones(len(found), bool)
    taken: set[int] = set()
    for seed in sorted(links, key=lambda row: -scores[row]):
        if seed in taken:
            continue
        taken.add(seed)
        pieces, seen_tiles, floor = [seed], {tile_of[seed]}, _PIECE_SAY * scores[seed]
        for piece in pieces:
            for other in sorted(links[piece], key=lambda row: scores[row] < floor):
                # Two boxes in one tile are two objects, however much they overlap.
                if other in taken or tile_of[other] in seen_tiles:
                    continue
                taken.add(other)
                kept[other] = False
                if scores[other] >= floor:
                    seen_tiles.add(tile_of[other])
                    if is_piece[piece] or is_piece[other]:
                        pieces.append(other)
        if len(pieces) > 1:
            reach = found.boxes[pieces] * _OUTWARD
            # An object that happens to end on one tile's seam is seen to end there by the next.
            seen_to_end = (~cut[pieces] & (reach >= reach.max(axis=0) - margin)).any(axis=0)
            boxes[seed], still_cut[seed], pieced[seed] = reach.max(axis=0) * _OUTWARD, ~seen_to_end, True
    return replace(found, boxes=boxes)[kept], still_cut[kept], pieced[kept]


def _add_overview(
    joined: Detections, cut: Sides, pieced: NDArray[np.bool_], overview: Detections, blur: float
) -> Detections:
    """Let boxes from the whole image stand for their pieces, with the tiles' finer sides wherever those agree.

    `blur` is how many of the image's pixels make one of the overview's. Boxes grow by it before they are compared,
    or a thin object's two boxes would hardly overlap.
    """
    boxes, scores = overview.boxes.copy(), overview.scores.copy()
    kept, overview_kept = np.ones(len(joined), bool), np.ones(len(overview), bool)
    for row, (box, score, label) in enumerate(zip(overview.boxes, overview.scores, overview.labels, strict=True)):
        rivals = np.flatnonzero(kept & (joined.labels == label))
        rival_boxes, rival_scores = joined.boxes[rivals], joined.scores[rivals]
        grown = box + blur * _OUTWARD
        same = iou(grown, rival_boxes + blur * _OUTWARD) >= _SAME_IOU
        if (same & (score < _OVERVIEW_SAY * rival_scores)).any():
            overview_kept[row] = False
            continue
        inside = pieced[rivals] & (area(intersection(grown, rival_boxes)) >= _INSIDE * area(rival_boxes))
        absorbed = rivals[inside & (score >= _OVERVIEW_SAY * rival_scores)]
        if same.any():
            twin = rivals[same][rival_scores[same].argmax()]
            absorbed = np.append(absorbed, twin)
            if joined.scores[twin] >= _OVERVIEW_SAY * score:
                near = np.abs(joined.boxes[twin] - box) <= blur + _SIDE_TOLERANCE * np.tile(box[2:] - box[:2], 2)
                trusted = near | (not pieced[twin] and joined.scores[twin] >= score)
                boxes[row] = np.where(trusted & ~cut[twin], joined.boxes[twin], box)
        scores[row] = joined.scores[absorbed].max(initial=score)
        kept[absorbed] = False
    return Detections.concatenate([joined[kept], replace(overview, boxes=boxes, scores=scores)[overview_kept]])
