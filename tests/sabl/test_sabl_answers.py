import pytest
import torch
from known_answers import SIZE, Answers, as_targets, outputs_of, shaped, swap_sides

from tightbox.importing.weights import Layout
from tightbox.models.assembly import dense_head, two_stage_head
from tightbox.models.localization import Localization
from tightbox.models.proposals import Regions
from tightbox.nn.matchers import Matches
from tightbox.nn.suppression import suppress
from tightbox.sabl.buckets import Buckets


def test_bucketing(shared):
    with Answers(shared, "bucketing") as answers:
        for sigma in (1.7, 3.0, 1.3):
            buckets, at = Buckets(sigma), f"sigma{sigma}."
            proposals = answers[at + "proposals"]
            encoded = buckets.encode(proposals, answers[at + "gt"])
            labels, label_weights, offsets, offset_weights = (swap_sides(part.flatten(1)) for part in encoded)
            answers.check(at + "offsets", offsets, 1e-3)
            clear = ~answers[at + "ambiguous"].bool().repeat_interleave(7, 1)
            parts = {"bucket_labels": labels, "bucket_weights": label_weights, "offset_weights": offset_weights}
            for name, ours in parts.items():
                assert torch.equal(ours[clear], answers[at + name][clear].float()), name

            outputs = torch.cat([swap_sides(answers[at + name]) for name in ("logits", "pred_offsets")], 1)
            answers.check(at + "decoded", buckets.decode(proposals, outputs).boxes)
            boxes, confidence = Localization(buckets, {}, True, inset=1).decode(proposals[None], outputs[None], SIZE)
            answers.check(at + "decoded_clipped", boxes[0])
            answers.check(at + "confidence", confidence[0])


def test_roi_head(shared):
    with Answers(shared, "sabl_roi_head") as answers:
        (stage,) = two_stage_head(shaped("faster-rcnn-sabl", {"width": 8, "hidden": 16}), 5).stages
        layout = Layout("faster-rcnn", sabl=True, stages=("roi_head",))
        answers.load_into(stage, "head.stages.0.", "roi_head.", layout)
        pooled, boxes = answers["roi_features"].requires_grad_(), answers["rois"][None, :, -4:]

        logits, features = stage(pooled[None], Regions(boxes, torch.zeros(1, 16)), None)
        outputs = stage.box_outputs(features, boxes, None)
        answers.check("cls_logits", logits[0])
        answers.check("bucket_logits", swap_sides(outputs[0, :, 0, :28]))
        answers.check("bucket_offsets", swap_sides(outputs[0, :, 0, 28:]))
        answers.check("pooled_x", stage.sides.x.pool(stage.sides.convs(pooled)))
        answers.check("pooled_y", stage.sides.y.pool(stage.sides.convs(pooled)))

        positive = torch.arange(16)[None] < 10
        matches = Matches(torch.arange(16)[None] * positive, positive, positive & False, positive.float())
        targets = as_targets([answers["matched_gt"]], [answers["labels"][:10]])
        losses = stage.losses(logits, features, boxes, None, matches, targets, most=16)
        check_losses(answers, losses)
        answers.check("grad_roi_features", pooled.grad)

        candidates = stage.candidates(logits.softmax(-1)[..., :-1], boxes, outputs, SIZE, 0.05)
        answers.check_detections(suppress(candidates, 0.0, 0.5, 100))


@pytest.mark.parametrize(("file", "norm"), [("sabl_retina_head", False), ("sabl_retina_head_gn", True)])
def test_retina_head(shared, file, norm):
    with Answers(shared, file) as answers:
        head = dense_head(shaped("retinanet-sabl", {"width": 16, "norm": norm}), 5)
        answers.load_into(head, "head.", "bbox_head.", Layout("retinanet", sabl=True))
        levels, sizes = [level.requires_grad_() for level in answers.each("features")], SIZE.expand(2, -1)
        logits, outputs = outputs_of(head.classify), outputs_of(head.locate)

        check_losses(
            answers, head.losses(levels, sizes, as_targets(answers.each("gt_boxes"), answers.each("gt_labels")))
        )
        answers.check_each("grad_features", [level.grad for level in levels])
        answers.check_each("cls_logits", logits)
        towers = head.towers(levels, sizes)
        head.box_outputs(towers, torch.arange(len(towers.grid.centers)).expand(2, -1))
        answers.check_each("bucket_logits", [swap_sides(level[:, :28], 1) for level in outputs])
        answers.check_each("bucket_offsets", [swap_sides(level[:, 28:], 1) for level in outputs])
        answers.check_detections(suppress(head(levels, sizes, 0.05), 0.0, 0.5, 100))


def check_losses(answers, losses):
    for theirs, ours in {"loss_cls": "class", "loss_bbox_cls": "bucket", "loss_bbox_reg": "offset"}.items():
        answers.check(theirs, losses[ours])
    sum(losses.values()).backward()
