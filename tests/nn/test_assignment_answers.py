import torch
from known_answers import Answers, as_targets, grid

from tightbox.nn.boxes import iou
from tightbox.nn.priors import RETINA_ANCHORS, Anchors
from tightbox.nn.rules import ATSSMatcher, MaxIoUMatcher


def test_assignment(shared):
    with Answers(shared, "assignment") as answers:
        cells, targets = grid(), as_targets([answers["gt_boxes"]], [answers["gt_labels"]])

        def assigned(matcher, priors):
            matches = matcher(cells, priors, torch.ones(1, len(priors), dtype=torch.bool), targets)
            return ((matches.objects + 1) * matches.positive - matches.ignored.long())[0]

        nine, squares, large = RETINA_ANCHORS(cells), Anchors((4.0,))(cells), Anchors((8.0,))(cells)
        answers.check("retina_anchors", nine)
        answers.check("squares", squares)
        answers.check("atss.anchors", large)
        answers.check("approx.max_iou", iou(targets.boxes[0, :, None], nine).amax(0).view(-1, 9).amax(1))
        answers.check("atss.assigned", assigned(ATSSMatcher(), large))
        for name, priors, stand_ins in (("max_iou", nine, None), ("approx", squares, RETINA_ANCHORS)):
            ours, clear = assigned(MaxIoUMatcher(0.5, 0.4, 0.0, stand_ins), priors), ~answers[f"{name}.tied"].bool()
            assert torch.equal(ours[clear], answers[f"{name}.assigned"][clear])
