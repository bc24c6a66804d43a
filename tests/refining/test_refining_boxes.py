from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference.rectangles import picture
from numpy.testing import assert_allclose
from PIL import Image, ImageDraw
from refining.patches import patch_model

import tightbox
from tightbox.architectures import TightArchitecture, architecture_for
from tightbox.detections import Detections
from tightbox.errors import TightboxError
from tightbox.inference.closeups import closeups
from tightbox.inference.edges import nearest_edge

IMAGE = picture(100, 200, [(20, 10, 80, 60, 0), (120, 40, 180, 90, 1)])
LOOSE, TIGHT = [[114, 45, 186, 95], [15, 14, 85, 55]], [[120, 40, 180, 90], [20, 10, 80, 60]]


@pytest.mark.parametrize(
    "form", [list, np.array, lambda rows: np.array(rows, np.float16), lambda rows: [*map(tuple, rows)]]
)
def test_plain_boxes_keep_their_order_and_are_scored_by_their_sides(form):
    tight = patch_model(confidence=(0.7, 0.8, 0.9, 1)).refine(IMAGE, form(LOOSE))
    assert (tight.boxes.tolist(), tight.boxes.dtype, tight.class_names) == (TIGHT, np.float32, ["object"] * 2)
    assert_allclose(tight.side_confidence, [[0.7, 0.8, 0.9, 1]] * 2)
    assert_allclose(tight.scores, 0.85)
    assert Detections.concatenate([tight[1], tight]).side_confidence.shape == (3, 4)


@pytest.mark.parametrize("nothing", [[], np.zeros((0, 4))])
def test_no_boxes_need_no_network(nothing):
    model = patch_model()
    tight = model.refine(IMAGE, nothing)
    assert (tight.boxes.shape, tight.side_confidence.shape, model.backend.canvases) == ((0, 4), (0, 4), [])


def test_boxes_on_blank_pixels_stay_however_sure_the_network_is():
    tight = patch_model().refine(np.full((100, 200, 3), 255, np.uint8), LOOSE)
    assert (tight.boxes.tolist(), tight.side_confidence.any()) == (LOOSE, False)


def test_an_unsure_side_stays_where_it_was():
    tight = patch_model(confidence=(0.9, 0.5, 0.9, 0.9)).refine(IMAGE, [LOOSE[1], [90.25, 5, 110, 30]])
    assert tight.boxes.tolist() == [[20, 14, 80, 60], [90.25, 5, 110, 30]]


def test_boxes_without_area_in_the_image_stay_and_others_are_clipped():
    odd = [[30, 30, 30, 50], [300, 10, 400, 50], [-50, -50, -10, -10]]
    tight = patch_model().refine(IMAGE, [*odd, [-5, 70, 30, 120]])
    assert tight.boxes.tolist() == [*odd, [0, 70, 30, 100]]
    assert not tight.side_confidence[:3].any()


def test_a_moving_side_never_passes_one_that_stays():
    tight = patch_model(confidence=(0.9, 0, 0, 0), error=20).refine(IMAGE, [22, 20, 24, 50])
    assert (tight.boxes.tolist(), tight.side_confidence[0, 0]) == ([[22, 20, 24, 50]], 0)


@pytest.mark.parametrize(
    ("margin", "expected"), [(0.1, [14, 5, 86, 65]), (4, [16, 6, 84, 64]), (15, [5, 0, 95, 75])], ids=str
)
def test_a_margin_is_a_share_or_pixels_and_ends_at_the_border(margin, expected):
    assert patch_model().refine(IMAGE, LOOSE[1], margin=margin).boxes.tolist() == [expected]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([LOOSE[0], [1, 2, np.nan, 4]], "Box 1 .* finite"),
        ([[1, 2, np.inf, 4]], "finite"),
        ([[120, 40, 60, 50]], "ends before it starts.*width and height"),
        ([[0.5, 0.5, 0.2, 0.3]], "fractions.*200 and 100"),
        ([[1, 2, 30, 40, 0.9, 3]], r"\[N, 4\], not \[1, 6\]"),
        ([[1, 2, 30, 40], [1, 2]], "not a table of numbers"),
        ({"boxes": LOOSE}, "dict is not a table"),
        (None, "shape"),
        ([Detections(np.ones((1, 4)), np.ones(1), np.zeros(1, int), ["a"])] * 2, "not a list of them"),
    ],
)
def test_what_is_no_box_is_refused(boxes, message):
    with pytest.raises(TightboxError, match=message):
        patch_model().refine(IMAGE, boxes)


@pytest.mark.parametrize("architecture", [TightArchitecture(sabl=False), architecture_for("retinanet-sabl")])
def test_a_model_without_the_stage_is_refused(architecture):
    with pytest.raises(TightboxError, match="cannot refine"):
        patch_model(architecture=architecture).refine(IMAGE, [])


def test_supervision_round_trip_keeps_scores_and_classes():
    supervision = pytest.importorskip("supervision")
    names = {"class_name": np.array(["car", "bus"])}
    given = supervision.Detections(np.array(LOOSE), None, np.array([0.25, 0.5]), np.array([5, 2]), data=names)
    back = patch_model().refine(IMAGE, given).to_supervision()
    assert (back.xyxy.tolist(), back.confidence.tolist(), back.class_id.tolist()) == (TIGHT, [0.25, 0.5], [5, 2])
    assert back[back.class_id == 2]["class_name"].tolist() == ["bus"]
    assert (back["side_confidence"].shape, given.xyxy.tolist()) == ((2, 4), LOOSE)
    assert patch_model().refine(IMAGE, supervision.Detections(np.array(LOOSE), data=names)).class_names == [
        "car",
        "bus",
    ]
    assert patch_model().refine(IMAGE, supervision.Detections(np.array(LOOSE))).boxes.tolist() == TIGHT
    assert len(patch_model().refine(IMAGE, supervision.Detections.empty()).to_supervision()) == 0


def test_results_shaped_as_ultralytics_keep_scores_and_classes():
    import torch

    xyxy = torch.tensor(LOOSE, dtype=torch.float32, requires_grad=True)
    boxes = SimpleNamespace(
        xyxy=xyxy, conf=torch.tensor([0.25, 0.5]), cls=torch.tensor([1.0, 0]), orig_shape=(100, 200)
    )
    results = SimpleNamespace(boxes=boxes, names={0: "car", 1: "bus"}, orig_shape=(100, 200))
    for found, names in (([results], ["bus", "car"]), (results, ["bus", "car"]), (boxes, ["1", "0"])):
        tight = patch_model().refine(IMAGE, found)
        assert (tight.boxes.tolist(), tight.scores.tolist(), tight.class_names) == (TIGHT, [0.25, 0.5], names)
    assert patch_model().refine(IMAGE, list(xyxy)).boxes.tolist() == TIGHT
    with pytest.raises(TightboxError, match="200x100 image, but this one is 100x100"):
        patch_model().refine(IMAGE[:, :100], results)


@given(
    size=st.tuples(st.integers(1, 12_000), st.integers(1, 12_000)),
    sides=st.tuples(*[st.floats(0, 0.99)] * 2, *[st.floats(0.001, 1)] * 2),
    tile=st.sampled_from([None, 192, 768]),
)
def test_every_closeup_holds_its_box_with_the_buckets_reach(size, sides, tile):
    start = np.array(sides[:2]) * size
    box = np.concatenate([start, start + np.array(sides[2:]) * (size - start)])
    reach = (box + 0.2 * np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]).clip(0, size * 2)
    views = closeups(patch_model(384, tile=tile).spec, size[1], size[0], box[None])
    assert 1 <= len(views) <= 2
    for view in views:
        assert (view.window[:2] <= reach[:2] + 1e-6).all() and (reach[2:] <= np.add(view.window[2:], 1e-6)).all()
        assert min(view.window) >= 0 and (np.array(view.window[2:]) <= size).all() and np.prod(view.size) < 5e6
        assert_allclose(view.to_image(view.to_canvas(box[None]))[0], box, atol=1e-6)


@pytest.mark.parametrize("tile", [None, 200])
def test_a_large_image_is_finished_on_its_own_pixels(tile):
    objects = [(1003, 707, 1024, 731, 0), (201, 303, 707, 911, 1), (1500, 17, 1587, 1190, 2)]
    truth = np.array(objects)[:, :4]
    loose = truth + 0.1 * np.tile(truth[:, 2:] - truth[:, :2], 2) * [-1, 1, 1, -1]
    tight = patch_model(error=0.7, tile=tile).refine(picture(1200, 1600, objects), loose)
    assert_allclose(tight.boxes, truth, atol=0.01)


@pytest.mark.parametrize(("tile", "pixel"), [(None, 8), (200, 1)])
@pytest.mark.parametrize("padding", [(-1, -1, 1, 1), (-1, 0, 1, 0)], ids=["around", "beside"])
def test_padding_that_a_model_has_learnt_survives_closeups_and_edges(tile, pixel, padding):
    truth = np.array([400, 400, 520, 496])
    tight = patch_model(error=np.array(padding), tile=tile).refine(picture(1200, 1600, [(*truth, 0)]), truth + 5)
    assert_allclose(tight.boxes[0], truth + np.multiply(padding, pixel), atol=0.01)


def test_a_faint_outline_is_not_given_up_for_a_printed_border():
    image = np.full((1200, 1600, 3), 123, np.uint8)
    image[400:640, 400:720], image[408:632, 408:712] = 131, 255
    assert_allclose(patch_model().refine(image, [395, 390, 730, 650]).boxes, [[400, 400, 720, 640]], atol=0.5)


def test_a_model_that_never_saw_mirror_images_is_shown_none():
    for mirrored in (True, False):
        model = patch_model(100, mirrored=mirrored)
        assert_allclose(model.refine(IMAGE, LOOSE).boxes, TIGHT, atol=0.01)
        assert (model.backend.canvases[1][20, 30, 0] == 255) != mirrored


@pytest.mark.parametrize("shape", ["rectangle", "ellipse", "triangle"])
@pytest.mark.parametrize("noise", [0, 5])
def test_an_edge_is_placed_to_a_fraction_of_a_pixel(shape, noise):
    fine = Image.new("RGB", (1200, 1200), (200, 190, 180))
    pen, truth = ImageDraw.Draw(fine), np.array([201, 262, 1003, 940]) / 4
    if shape == "triangle":
        pen.polygon([(201, 939), (1002, 939), (500, 262)], fill=(20, 60, 30))
    else:
        getattr(pen, shape)((201, 262, 1002, 939), fill=(20, 60, 30))
    image = np.array(fine.reduce(4)) + np.random.default_rng(0).normal(0, noise, (300, 300, 3))
    edges = [nearest_edge(image.round().astype(np.uint8), list(truth + 3), side, [8, 8]) for side in range(4)]
    assert_allclose(edges, truth, atol={"rectangle": 0.2, "ellipse": 0.4, "triangle": 1}[shape])


def test_no_edge_is_found_in_texture_or_blur_on_a_slope_out_of_reach_or_at_the_border():
    texture = cv2.blur(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), (2, 2))
    slope = np.tile(np.arange(200, dtype=np.uint8)[:, None], (200, 1, 3))
    soft = cv2.GaussianBlur(picture(200, 200, [(50, 50, 150, 150, 0)]), (0, 0), 3)
    for image in (texture, slope, soft, picture(200, 200, [(62, 62, 138, 138, 0)])):
        for box in ([50, 50, 150, 150], [0, 0, 200, 200]):
            assert [nearest_edge(image, box, side, [8, 8]) for side in range(4)] == [None] * 4


def test_the_bundled_model_tightens_each_box_whatever_the_others():
    bundled = tightbox.load("tight-n", device="cpu")
    image = np.full((480, 640, 3), 200, np.uint8)
    cv2.ellipse(image, (200, 240), (90, 120), 0, 0, 360, (150, 30, 30), -1)
    truth, loose = [110, 120, 291, 361], [90, 140, 310, 385]
    alone = bundled.refine(image, [loose])
    assert np.abs(alone.boxes - truth).mean() < np.abs(np.subtract(loose, truth)).mean() / 2
    others = np.sort(np.random.default_rng(0).uniform(0, 480, (8, 2, 2)), axis=1).reshape(-1, 4)
    among = bundled.refine(image, [*others[:4], loose, *others[4:]])[4]
    assert_allclose(among.boxes, alone.boxes, atol=0.01)
    assert_allclose(among.side_confidence, alone.side_confidence, atol=1e-4)
