"""Parameters and multiply-adds of the papers' models, at 80 classes on an 800x1280 canvas.

python benchmarks/model_sizes.py [NAME ...] [--set KEY=VALUE]

Only shapes are computed, and every cell and all 1000 proposals count as localized, as the papers count them.
BVR's shared maps are constants at inference and do not count.
"""

import argparse

import torch
from torch.utils.flop_counter import FlopCounterMode

from tightbox.architectures import apply_settings, architecture_for, parse_settings
from tightbox.bvr.geometry import fix_maps_for_good
from tightbox.models.assembly import paper_detector
from tightbox.models.dense import DenseHead
from tightbox.models.proposals import Regions
from tightbox.models.two_stage import TwoStageHead
from tightbox.nn.detector import Normalize

HEIGHT, WIDTH = 800, 1280  # the canvas at which RetinaNet costs the 239G that RelationNet++ gives for it
USUAL = """
    retinanet retinanet-sabl retinanet-bvr fcos atss faster-rcnn faster-rcnn-sabl faster-rcnn-bvr cascade-rcnn
    cascade-rcnn-sabl relationnet++
"""


def run_dense(head: DenseHead, levels: list[torch.Tensor]) -> None:
    towers = head.towers(levels, torch.tensor([[HEIGHT, WIDTH]]))
    head.class_logits(towers)
    head.box_outputs(towers, torch.arange(len(towers.grid.centers) * head.rules.anchors.per_cell)[None])


def run_two_stage(head: TwoStageHead, levels: list[torch.Tensor]) -> None:
    """NMS and RoIAlign need values, so their results are stood in for by shapes."""
    for level in levels:
        hidden = head.proposer.conv(level).permute(0, 2, 3, 1)
        head.proposer.classify(hidden), head.proposer.locate(hidden)
    count, size, keys = head.rules.proposals, head.rules.roi_size, None
    pooled = torch.empty(1, count, levels[0].shape[1], size, size)
    regions = Regions(torch.empty(1, count, 4), torch.empty(1, count))
    if head.point_head is not None:
        best = slice(head.point_head.regions)
        keys, _ = head.point_head(pooled[:, best], regions.boxes[:, best], regions.proposed[:, best])
    for stage in head.stages:
        stage.box_outputs(stage(pooled, regions, keys)[1], regions.boxes, keys)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=USUAL.split())
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    print("| Model | Parameters | Multiply-adds, G |\n|---|---|---|")
    for name in arguments.names:
        (shape,) = apply_settings(parse_settings(arguments.set), architecture_for(name))
        with torch.device("meta"), torch.no_grad():
            network = paper_detector(shape, 80, Normalize((0.0,), (1.0,)), False).eval().requires_grad_(False)
            fix_maps_for_good(network)
            with FlopCounterMode(display=False) as counter:
                levels = network.pyramid(network.backbone(torch.empty(1, 3, HEIGHT, WIDTH)))
                (run_dense if isinstance(network.head, DenseHead) else run_two_stage)(network.head, levels)
        parameters = sum(weight.numel() for weight in network.parameters())
        print(f"| {name} | {parameters:,} | {counter.get_total_flops() / 2e9:.0f} |", flush=True)


if __name__ == "__main__":
    main()
