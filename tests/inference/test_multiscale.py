import numpy as np
import pytest
from inference.rectangles import NAMES, make_model, make_spec, picture

from tightbox import Detections
from tightbox.architectures import architecture_for
from tightbox.inference.multiscale import average, multiscale_views, vote
from tightbox.inference.views import Window

PAPER = {"architecture": architecture_for("atss")}


def one(box, score, label=0):
    return Detections(np.float32([box]), np.float32([score]), np.int64([label]), NAMES)


def test_a_papers_model_is_tested_at_the_published_scales():
    views = multiscale_views(Window(0, 0, 640, 480), make_spec(1333, short_side=800, **PAPER), None)
    plain = {view.size[0]: view.kept_sizes for view in views if not view.flipped}
    assert list(plain) == [400, 500, 600, 640, 700, 800, 900, 1000, 1100, 1200, 1300, 1400, 1800]
    assert (plain[400], plain[800], plain[1200], plain[1800]) == ((96, np.inf), (0, np.inf), (0, 256), (0, 96))
    assert [view.size for view in views if view.flipped] == [view.size for view in views if not view.flipped]
    wide = multiscale_views(Window(0, 0, 2000, 500), make_spec(1333, short_side=800, **PAPER), None)
    assert max(view.size[1] for view in wide) == 3000


def test_scales_follow_the_models_own_size():
    widths = [view.size[1] for view in multiscale_views(Window(0, 0, 640, 480), make_spec(384, **PAPER), None)]
    assert (min(widths), max(widths)) == (192, 864) and 384 in widths


def test_a_tight_model_stays_near_the_scale_that_it_learnt():
    views = multiscale_views(Window(0, 0, 640, 480), make_spec(400), None)
    assert [view.size[1] for view in views] == [320, 320, 400, 400, 500, 500]
    assert {view.kept_sizes for view in views} == {(0, np.inf)}


@pytest.mark.parametrize("kind", [{}, PAPER])
def test_a_model_trained_without_mirroring_sees_no_mirror_image(kind):
    views = multiscale_views(Window(0, 0, 640, 480), make_spec(mirrored=False, **kind), None)
    assert len(views) > 1 and not any(view.flipped for view in views)


def test_averaging_by_hand():
    both = Detections.concatenate([one((0, 0, 100, 80), 0.3), one((0, 0, 100, 70), 0.15)])
    found = average([one((0, 0, 100, 100), 0.9), both, one((0, 0, 100, 100), 0.96, 1)])
    # A view has one say in each object, and what only one of three sees keeps a third of its score.
    assert found.boxes[:, 3].tolist() == pytest.approx([95, 100, 70])
    assert found.scores.tolist() == pytest.approx([0.4, 0.32, 0.05])
    assert found.labels.tolist() == [0, 1, 0]
    assert len(average([both[:0], both[:0]])) == 0


def test_voting_by_hand():
    found = vote(
        [one((0, 0, 100, 80), 0.3), one((0, 0, 100, 100), 0.9), one((0, 0, 100, 99), 0.3), one((0, 0, 100, 99), 0.5, 1)]
    )
    # The mean is (80 * 0.3 + 100 * 0.9 + 99 * 0.3) / 1.5; of the members, only 0.3 * (1 - 0.8) reaches 0.05.
    assert found.boxes[:, 3].tolist() == pytest.approx([95.8, 99, 80])
    assert found.scores.tolist() == pytest.approx([0.9, 0.5, 0.06])
    assert found.labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize("kind", [{}, PAPER])
@pytest.mark.parametrize("options", [{}, {"tile": 128}])
def test_mirrored_and_scaled_views_agree_on_exact_edges(options, kind):
    objects = [(13, 21, 58, 70, 0), (101, 90, 171, 131, 1)]
    found = make_model(180 if not options else 128, **kind).predict(picture(135, 180, objects), tta=True, **options)
    assert np.abs(found.boxes - np.array(objects)[:, :4]).max() < 0.35  # the finder itself sees only whole pixels
