import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tightbox
from tightbox.architectures import TightArchitecture
from tightbox.spec import ModelSpec, Preprocessing
from tightbox.training.augmentation import GREY, PackedCrops, Placement, cut, recolor, refocus, strength_at
from tightbox.training.batches import Batches, Phase, Request
from tightbox.training.defaults import default_size, detection_cap, mirroring_is_safe
from tightbox.training.drawn_shapes import draw_scene
from tightbox.training.rarity import class_weights
from tightbox.training.recipe import Recipe
from tightbox.training.sources import Picture, Sources


def white_box_on_black(box, height=96, width=128):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return Picture(pixels, np.array([box], np.float32), np.array([0]), np.array([False]))


def measured_box(pixels):
    """A white rectangle's sides to a fraction of a pixel, from its mass and its centre of mass."""
    sides = []
    for profile in (pixels[..., 0].max(0) / 255, pixels[..., 0].max(1) / 255):
        middle = (profile * (np.arange(len(profile)) + 0.5)).sum() / profile.sum()
        sides.append([middle - profile.sum() / 2, middle + profile.sum() / 2])
    return np.array(sides).T.ravel()


def dataset_of(folder, boxes, images=4, height=96, width=128):
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "box"}]}
    for number in range(images):
        Image.fromarray(white_box_on_black(boxes[0], height, width).pixels).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": width, "height": height})
        for left, top, right, bottom in boxes:
            place = {"id": len(coco["annotations"]), "image_id": number, "category_id": 1}
            coco["annotations"].append({**place, "bbox": [left, top, right - left, bottom - top]})
    (folder / "train.json").write_text(json.dumps(coco))
    return tightbox.read_dataset(folder).splits["train"]


def crops_of(split, **recipe):
    preprocessing = Preprocessing(long_side=128)
    spec = ModelSpec(
        name="tight-s", architecture=TightArchitecture(), names=("box",), category_ids=(1,), preprocessing=preprocessing
    )
    return PackedCrops(Sources(split, spec), Recipe(**recipe))


@given(st.floats(0.8, 1.4), st.floats(0.8, 1.4), st.floats(-9, -1), st.booleans())
def test_a_cut_moves_boxes_with_their_pixels(scale_x, scale_y, shift, mirrored):
    placement = Placement(np.array([scale_x, scale_y]), np.array([shift, shift]))
    if mirrored:
        placement = Placement(placement.scale * [-1, 1], placement.shift * [-1, 1] + [90, 0])
    part = cut(white_box_on_black([20, 18, 51, 43]), placement, np.array([90, 66]), 0.5)
    assert part.boxes[0] == pytest.approx(measured_box(part.pixels), abs=0.15)


@pytest.mark.parametrize(("shift", "boxes", "crowd"), [(-25, 1, [False]), (-45, 1, [True]), (-70, 0, [])])
def test_an_object_mostly_cut_off_is_ignored_and_not_background(shift, boxes, crowd):
    placement = Placement(np.ones(2), np.array([shift, 0.0]))
    part = cut(white_box_on_black([20, 18, 50, 43]), placement, np.array([50, 60]), 0.6)
    assert (len(part.boxes), part.crowd.tolist()) == (boxes, crowd)


def test_every_white_pixel_of_a_packed_canvas_lies_in_a_box(tmp_path):
    crops = crops_of(dataset_of(tmp_path, [[40, 30, 70, 50]]), color=0)
    counts = []
    for seed in range(40):
        canvas = crops(seed % 4, np.random.default_rng(seed), Phase())
        white = canvas.pixels[..., 0] > max(GREY) + 10
        for left, top, right, bottom in canvas.boxes.round().astype(int):
            white[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
        assert canvas.pixels.shape == (96, 128, 3) and not white.any()
        counts.append((~canvas.crowd).sum())
    assert np.mean(counts) > 2


def test_a_canvas_is_not_divided_across_page_wide_bars(tmp_path):
    crops = crops_of(dataset_of(tmp_path, [[2, 40, 126, 50]]))
    assert crops.divisible.tolist() == [False, True]


def scenes_of(folder, scenes):
    """A dataset from each image's (width, height, [(class, box, is_crowd), ...])."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "box"}, {"id": 2, "name": "odd"}]}
    for number, (width, height, objects) in enumerate(scenes):
        Image.new("RGB", (width, height), (number, 0, 0)).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": width, "height": height})
        for category, box, crowd in objects:
            place = {"id": len(coco["annotations"]), "image_id": number, "category_id": category}
            coco["annotations"].append({**place, "bbox": box, "iscrowd": crowd})
    (folder / "train.json").write_text(json.dumps(coco))
    return tightbox.read_dataset(folder).splits["train"]


@pytest.mark.parametrize(("crowd", "favour"), [(0, 30**0.5), (1, 1)])
def test_one_stray_label_does_not_take_over_the_crops(tmp_path, crowd, favour):
    usual = [(1, [x, y, 4, 4], 0) for x in range(0, 120, 6) for y in range(0, 90, 6)]
    split = scenes_of(tmp_path, [(128, 96, usual), (128, 96, [*usual, (2, [9, 9, 30, 30], crowd)])])
    plain, stray = np.diff(crops_of(split).companion_odds, prepend=0)
    assert stray / plain == pytest.approx(favour)


@pytest.mark.parametrize(("side", "height"), [(20, 32), (120, 96)])
def test_the_canvas_has_room_for_the_objects_of_a_rarer_shape_of_image(tmp_path, side, height):
    strips = [(128, 16, [(1, [x, 2, 8, 12], 0) for x in range(0, 120, 10)])] * 8
    crops = crops_of(scenes_of(tmp_path, strips + [(128, 128, [(2, [4, 4, side, side], 0)])] * 2), mosaic=0)
    assert crops.canvas.tolist() == [128, height]
    assert np.mean([(~crops(9, np.random.default_rng(seed), Phase()).crowd).sum() for seed in range(20)]) > 0.5


def test_without_zoom_even_a_large_object_keeps_its_size(tmp_path):
    crops = crops_of(dataset_of(tmp_path, [[30, 30, 86, 50]]), mosaic=1, least_zoom=1, most_zoom=1)
    boxes = np.concatenate([crops(0, np.random.default_rng(seed), Phase()).boxes for seed in range(40)])
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    assert crops.divisible.all() and (widths < 55).any()
    assert not np.isclose(widths / heights, 56 / 20)[widths < 55].any()


def test_without_flipping_left_stays_left(tmp_path):
    crops = crops_of(dataset_of(tmp_path, [[4, 30, 24, 50]]), flip=False, mosaic=0, least_zoom=1, most_zoom=1)
    assert all(crops(0, np.random.default_rng(seed), Phase()).boxes[0, 0] == 4 for seed in range(10))


def test_refocusing_blurs_and_sharpens_without_moving_an_edge():
    pixels = white_box_on_black([20, 18, 51, 43]).pixels // 2 + 64
    peaks = []
    for seed in range(20):
        changed = refocus(pixels, np.random.default_rng(seed), 1.0).astype(int)
        assert np.abs(changed[30, 18:22, 0] + changed[30, 21:17:-1, 0] - 255).max() <= 1
        peaks.append(changed[30, 20, 0])
    assert min(peaks) < pixels.max() - 5 and max(peaks) > pixels.max() + 20


def test_augmentation_grows_with_the_epochs_up_to_a_limit_and_calms_down_at_the_end():
    assert [strength_at(Phase(epoch), 0.5) for epoch in (0, 16, 32, 128, 9999)] == [1, 1, 1.5, 2.5, 2.5]
    assert strength_at(Phase(128, calm=True), 0.5) == strength_at(Phase(0, calm=True), 0.5) == 0.5


@pytest.mark.parametrize("growth", [0, 0.4])
def test_late_batches_are_zoomed_further_only_with_growth(tmp_path, growth):
    batches = Batches(crops_of(dataset_of(tmp_path, [[54, 38, 74, 58]]), mosaic=0, growth=growth), 4, 32, 0)
    early, late = (batches[Request(range(start, start + 60), False)].targets.boxes[:, 0] for start in (0, 600))
    spreads = [(boxes[:, 2] - boxes[:, 0]).log().std() for boxes in (early, late)]
    assert spreads[1] / spreads[0] == pytest.approx(1 + 3 * growth, rel=0.25)


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=6).filter(any), st.floats(0, 1))
def test_class_weights_favour_the_rare_within_bounds_and_keep_the_total(counts, power):
    labels = np.repeat(np.arange(len(counts)), counts)
    weights = class_weights(np.array(counts), power)
    assert weights[labels].mean() == pytest.approx(1)
    assert (np.diff(weights[np.argsort(counts)]) <= 0).all()
    assert weights.max() / weights.min() == pytest.approx(min(max(counts) / max(min(counts), 1e-9), 30) ** power)


def test_recolouring_keeps_the_hue():
    red = np.full((2, 2, 3), (200, 40, 40), np.uint8)
    for seed in range(30):
        r, g, b = recolor(red, np.random.default_rng(seed), 1.0)[0, 0].astype(int)
        assert r > max(g, b) + 30 and abs(g - b) < 20


@pytest.mark.parametrize(
    ("name", "safe"), [("left arrow", False), ("turn_right", False), ("LeftHand", False), ("copyright", True)]
)
def test_classes_named_for_a_side_are_not_mirrored(name, safe):
    assert mirroring_is_safe(["car", name]) is safe


@pytest.mark.parametrize(("side", "size"), [(200, 384), (36, 512), (10, 640)])
def test_smaller_objects_get_a_larger_size(tmp_path, side, size):
    assert default_size(dataset_of(tmp_path, [[0, 0, side, side]], images=1, height=800, width=1000)) == size


def test_the_cap_leaves_room_for_crowded_images(tmp_path):
    boxes = [[x, y, x + 4, y + 4] for x in range(0, 120, 6) for y in range(0, 90, 6)]
    assert detection_cap(dataset_of(tmp_path, boxes, images=1), 100) == 600


def test_the_demo_boxes_are_exact():
    picture, objects = draw_scene(np.random.default_rng(3))
    bright = np.asarray(picture).min(-1) >= 120
    for _, (left, top, width, height) in objects:
        inside = bright[top : top + height, left : left + width]
        assert inside[0].any() and inside[-1].any() and inside[:, 0].any() and inside[:, -1].any()
        inside[:] = False
    assert not bright.any()
