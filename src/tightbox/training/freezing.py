"""Which parts of a network a recipe leaves as they are."""

from itertools import pairwise

from torch import nn

from tightbox.nn.detector import Detector
from tightbox.nn.folding import fold_norms_in_training
from tightbox.nn.winograd import use_winograd_in_training
from tightbox.training.recipe import Recipe


def prepare_for_training(network: Detector, recipe: Recipe) -> None:
    """Put the network in training mode, less what the recipe freezes."""
    backbone = network.backbone
    backbone.freeze_up_to(recipe.frozen_stride)
    if recipe.backbone_rate == 0:
        backbone.requires_grad_(False)
    if recipe.frozen_depthwise:
        # They hold few weights, but their gradients are the slowest operation of a step on a CPU.
        for parent in backbone.modules():
            for conv, norm in pairwise(parent.children()):
                if isinstance(conv, nn.Conv2d) and conv.groups == conv.in_channels and isinstance(norm, nn.BatchNorm2d):
                    conv.requires_grad_(False)
                    norm.requires_grad_(False)
    fold_norms_in_training(network)
    use_winograd_in_training(network)
    network.train()
    for norm in {"none": nn.Identity(), "backbone": backbone, "all": network}[recipe.frozen_norms].modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.eval()
