"""Untrained models that are quick to export, and in which every part changes the result."""

import torch
from narrow_models import narrow_spec

from tightbox.exporting.comparing import trial_photos
from tightbox.models.build import build
from tightbox.models.saving import save_network

TIGHT = {"backbone": "test_efficientnet", "trim": 0, "width": 16, "bvr": True, "max_detections": 12}


def save_lively(path, name, settings=None, names=("red", "green")):
    spec = narrow_spec(name, settings, names, **({"narrow": {}} if name.startswith("tight") else {}))
    torch.manual_seed(0)
    network = build(spec)
    with torch.no_grad():
        for parameter in network.parameters():  # attention and the like start at zero
            parameter.add_(torch.randn_like(parameter) * 0.03)
        for layer in network.backbone.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        network.backbone.train()(network.normalize(torch.from_numpy(trial_photos(4, 96, 96)), torch.full((4, 2), 96)))
    save_network(path, network.eval(), spec)
    return path
