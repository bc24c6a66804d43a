import torch
from known_answers import SIZE, Answers, as_targets, grid, shaped

from tightbox.architectures import options_of
from tightbox.architectures.parts import RELEASED_BVR
from tightbox.bvr.attention import Bridge
from tightbox.bvr.geometry import SharedMap
from tightbox.bvr.points import gaussian_radius, point_targets
from tightbox.importing.weights import POINT_NAMES, Layout
from tightbox.models.assembly import dense_head
from tightbox.nn.boxes import take
from tightbox.nn.grid import flatten_levels
from tightbox.nn.suppression import suppress

RELEASE = Layout("retinanet", bvr=True)


def test_attention(shared):
    with Answers(shared, "bvr_attention") as answers:
        bridge = Bridge(32, 8, 2, SharedMap(32, 8, 20))
        answers.load_into(bridge, "head.enricher.boxes.bridge.", "bbox_head.reg_transformer.", RELEASE)
        axis = bridge.geometry.network.embed(torch.arange(-10.0, 11))
        answers.check("sine_embedding", torch.cat(torch.broadcast_tensors(axis[None], axis[:, None]), -1))
        answers.check("geometry_map", bridge.geometry.values())

        keys, key_xy = torch.stack(answers.each("keys"), 1), torch.stack(answers.each("key_xy"), 1)
        for level, (queries, xy) in enumerate(zip(answers.each("queries"), answers.each("query_xy"), strict=True)):
            enriched = bridge(queries.flatten(1, 2), xy.reshape(1, 1, -1, 2), keys, key_xy, 8.0)
            answers.check(f"output.{level}", enriched.view_as(queries))
        bias = bridge.geometry((key_xy[:, 0, None] - answers["query_xy.1"].reshape(-1, 1, 2)) / 8)
        answers.check("geometry_bias", bias.permute(0, 2, 3, 1), 1e-3)


def test_point_targets(shared):
    with Answers(shared, "bvr_point_targets") as answers:
        cells = grid()
        answers.check("cells", torch.cat([cells.centers, cells.strides], 1))
        answers.check("radius", gaussian_radius(answers["gt_boxes"]))
        wanted = point_targets(cells, as_targets([answers["gt_boxes"]], [answers["gt_labels"]]), 5)
        for kind, name in enumerate(POINT_NAMES):
            for field in ("heatmap", "offsets", "positive"):
                answers.check(f"{name}.{field}", getattr(wanted, field)[0, kind])


def test_released_retina_head(shared):
    with Answers(shared, "bvr_retina_head") as answers:
        settings = {option.key: option.value for option in options_of(RELEASED_BVR, "bvr.")}
        settings |= {"width": 16, "norm": True, "bvr.heads": 4, "bvr.attention_width": 16, "bvr.map_size": 30}
        head = dense_head(shaped("retinanet-bvr", settings), 5)
        answers.load_into(head, "head.", "bbox_head.", RELEASE)
        levels, sizes = [level.requires_grad_() for level in answers.each("features")], SIZE.expand(2, -1)

        losses = head.losses(levels, sizes, as_targets(answers.each("gt_boxes"), answers.each("gt_labels")))
        answers.check("kpt_loss_point_cls", losses["point_score"])
        answers.check("kpt_loss_point_offset", losses["point_offset"])
        answers.check("bbox_loss_cls", losses["class"])
        answers.check("bbox_loss_bbox", losses["box"])
        sum(losses.values()).backward()
        answers.check_each("grad_features", [level.grad for level in levels])
        answers.check_detections(suppress(head(levels, sizes, 0.05), 0.0, 0.5, 100))

        towers = head.towers(levels, sizes)
        check_keys(answers, towers, flatten_levels([head.class_tower(level) for level in levels]))
        boxes = head.enricher(head.enricher.boxes, towers.boxes, towers.keys, towers.grid)
        answers.check_each("enhanced_cls", towers.classes)
        answers.check_each("enhanced_reg", boxes)
        answers.check_each("cls_logits", [head.classify(level) for level in towers.classes])
        answers.check_each("box_deltas", [head.locate(level) for level in boxes])


def check_keys(answers, towers, class_features):
    cells, points, keys = towers.grid, towers.points, towers.keys
    starts = torch.tensor([0, *cells.counts]).cumsum(0)
    for kind, name in enumerate(POINT_NAMES):
        answers.check_each(f"{name}.logits", cells.unflatten(points.logits[:, kind]))
        answers.check_each(f"{name}.offsets", cells.unflatten(points.offsets[:, kind]))
        answers.check(f"{name}.key_scores", keys.scores[:, kind])
        answers.check(f"{name}.key_xy", keys.xy[:, kind])
        assert torch.equal(keys.cells[:, kind], starts[answers[f"{name}.key_level"]] + answers[f"{name}.key_cell"])
        features = flatten_levels(towers.boxes) if kind else class_features
        answers.check(f"{name}.key_features", take(features, keys.cells[:, kind]))
