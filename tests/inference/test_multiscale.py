import numpy as np
import pytest
from inference.rectangles import NAMES, make_model, picture

from tightbox import Detections
from tightbox.inference.multiscale import multiscale_views, vote
from tightbox.inference.views import Window
from tightbox.spec import Preprocessing


def one(box, score, label=0):
    return Detections(np.float32([box]), np.float32([score]), np.int64([label]), NAMES)


def test_a_papers_model_is_tested_at_the_published_scales():
    views = multiscale_views(Window(0, 0, 640, 480), Preprocessing(long_side=1333, short_side=800), None)
    plain = {view.size[0]: view.kept_sizes for view in views if not view.flipped}
    assert list(plain) == [400, 500, 600, 640, 700, 800, 900, 1000, 1100, 1200, 1300, 1400, 1800]
    assert (plain[400], plain[800], plain[1200], plain[1800]) == ((96, np.inf), (0, np.inf), (0, 256), (0, 96))
    assert [view.size for view in views if view.flipped] == [view.size for view in views if not view.flipped]
    wide = multiscale_views(Window(0, 0, 2000, 500), Preprocessing(long_side=1333, short_side=800), None)
    assert max(view.size[1] for view in wide) == 3000


def test_scales_follow_the_models_own_size():
    widths = [view.size[1] for view in multiscale_views(Window(0, 0, 640, 480), Preprocessing(long_side=384), None)]
    assert (min(widths), max(widths)) == (192, 864) and 384 in widths


def test_voting_by_hand():
    found = vote(
        [one((0, 0, 100, 80), 0.3), one((0, 0, 100, 100), 0.9), one((0, 0, 100, 99), 0.3), one((0, 0, 100, 99), 0.5, 1)]
    )
    # The mean is (80 * 0.3 + 100 * 0.9 + 99 * 0.3) / 1.5; of the members, only 0.3 * (1 - 0.8) reaches 0.05.
    assert found.boxes[:, 3].tolist() == pytest.approx([95.8, 99, 80])
    assert found.scores.tolist() == pytest.approx([0.9, 0.5, 0.06])
    assert found.labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize("options", [{}, {"tile": 128}])
def test_mirrored_and_scaled_views_agree_on_exact_edges(options):
    objects = [(13, 21, 58, 70, 0), (101, 90, 171, 131, 1)]
    found = make_model(180 if not options else 128).predict(picture(135, 180, objects), tta=True, **options)
    assert np.abs(found.boxes - np.array(objects)[:, :4]).max() < 0.35  # the finder itself sees only whole pixels
