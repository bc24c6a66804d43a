import torch
from hypothesis import given
from hypothesis import strategies as st
from known_answers import as_targets, grid
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from tightbox.nn.localizers import Deltas
from tightbox.nn.losses import focal_loss
from tightbox.nn.matchers import Matches
from tightbox.nn.priors import RETINA_ANCHORS, Anchors
from tightbox.nn.rules import FCOSMatcher, MaxIoUMatcher
from tightbox.nn.selection import best_pairs, sample
from tightbox.sabl.alternatives import Boundaries, CenterBuckets
from tightbox.sabl.buckets import Buckets

boxes = st.tuples(*[st.floats(0, 100)] * 2, *[st.floats(5, 100)] * 2).map(
    lambda box: torch.tensor([box[0], box[1], box[0] + box[2], box[1] + box[3]])
)


def match(matcher, anchors, truth):
    priors = anchors(grid())
    targets = as_targets([torch.tensor(truth)], [torch.zeros(len(truth)).long()])
    return Matches(*(field[0] for field in matcher(grid(), priors, torch.ones(1, len(priors)).bool(), targets)))


def test_fcos_gives_a_cell_the_smallest_object_that_suits_its_level():
    truth, points = [[0.0, 0, 160, 128], [10, 10, 60, 60], [16, 16, 32, 48]], Anchors((1.0,), centered=True)
    matches = match(FCOSMatcher(), points, truth)
    cell = 2 * 20 + 2  # at (20, 20): 4 and 12 from the sides, 4 and 28 from the top and bottom
    assert matches.objects[cell] == 2
    assert_close(matches.quality[cell], torch.tensor((4 / 12 * 4 / 28) ** 0.5))
    assert set(grid().strides[matches.positive & (matches.objects == 0), 0].tolist()) == {16, 32}
    central = match(FCOSMatcher(radius=1.5), points, truth[1:2])
    assert set(grid().centers[central.positive].flatten().tolist()) == {28, 36, 44}


def test_an_object_that_overlaps_nothing_claims_nothing():
    matches = match(MaxIoUMatcher(0.5, 0.4, rescue=0.0), RETINA_ANCHORS, [[5000.0, 5000, 5010, 5010]])
    assert not matches.positive.any()


def test_sampling_caps_positives_and_never_counts_ignored_priors():
    positive, ignored = torch.arange(20)[None] < 8, torch.arange(20)[None] >= 11
    rows, drawn = sample(Matches(positive.long(), positive, ignored, positive.float()), torch.rand(1, 20), 8, 2)
    assert drawn.positive.tolist() == [[True] * 2 + [False] * 6]
    assert sorted(rows[~drawn.positive & ~drawn.ignored].tolist()) == [8, 9, 10]


def test_best_pairs_and_focal_loss_equal_the_plain_ways():
    torch.manual_seed(0)
    logits, labels, positive = torch.randn(2, 30, 4) * 3, torch.randint(4, (2, 30)), torch.rand(2, 30) < 0.3
    values, rows, classes = best_pairs(logits, 7)
    assert_close(values, logits.flatten(1).topk(7).values)
    assert_close(values, logits.flatten(1).gather(1, rows * 4 + classes))
    wanted = torch.nn.functional.one_hot(labels, 4) * positive[..., None]
    assert_close(focal_loss(logits, labels, positive), sigmoid_focal_loss(logits, wanted.float()).sum(-1))


@given(boxes, st.lists(st.floats(-2, 2), min_size=4, max_size=4))
def test_regression_has_no_loss_against_the_box_that_it_decodes_to(prior, outputs):
    outputs = torch.tensor(outputs)
    for localizer in (Deltas((0.1, 0.2)), Deltas((0.1, 0.2), beta=None), Boundaries(0.1, 0.0)):
        assert localizer.losses(prior, outputs, localizer.decode(prior, outputs).boxes)["box"] < 1e-3


@given(boxes, boxes)
def test_buckets_decode_their_own_targets_to_the_truth_at_any_distance(prior, truth):
    for buckets in (Buckets(1.7), Buckets(3.0, 4, share_middle=True)):
        wanted = buckets.encode(prior, truth)
        outputs = torch.cat([wanted.labels.flatten(), wanted.offsets.flatten()])
        assert_close(buckets.decode(prior, outputs).boxes, truth, atol=1e-3, rtol=0)
    center = CenterBuckets(1.7)
    wanted = center.encode(prior, (truth[:2] + truth[2:]) / 2)
    growth = ((truth[2:] - truth[:2]) / (prior[2:] - prior[:2])).log()
    outputs = torch.cat([wanted.labels.flatten(), wanted.offsets.flatten(), growth])
    assert_close(center.decode(prior, outputs).boxes, truth, atol=1e-3, rtol=0)
