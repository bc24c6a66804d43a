"""Any timm model as a source of feature maps."""

import logging
from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

from tightbox.errors import TightboxError

# timm warns about the classifier's weights, which a backbone is meant to leave behind.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


class Backbone(nn.Module):
    """Maps [B, 3, H, W] images to one [B, C, h, w] map for each of `strides`."""

    def __init__(self, name: str, strides: Sequence[int], pretrained: bool) -> None:
        super().__init__()
        self.body: Any = _create(name, pretrained)
        offered = self.body.feature_info.reduction()
        if not set(strides) <= set(offered):
            raise TightboxError(
                f"Backbone {name!r} has features at strides {offered}, but this model needs {list(strides)}. "
                "Choose a convolutional backbone, such as resnet18 or mobilenetv3_large_100."
            )
        last_at = {stride: index for index, stride in enumerate(offered)}
        self.strides = tuple(strides)
        self.indices = [last_at[stride] for stride in strides]
        self.channels = [self.body.feature_info.channels()[index] for index in self.indices]
        self.channels_come_last = getattr(self.body, "output_fmt", "NCHW") == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return [maps[index].permute(0, 3, 1, 2) if self.channels_come_last else maps[index] for index in self.indices]

    def freeze_up_to(self, stride: int) -> None:
        """Stop training every weight that the features at `stride` depend on."""
        self.requires_grad_(True)
        offered = self.body.feature_info.reduction()
        early = [index for index, reduction in enumerate(offered) if reduction <= stride]
        if not early:
            return
        parameters = list(self.parameters())
        was_training = self.training
        self.eval()
        with torch.enable_grad():
            features = self.body(self.probe())[early[-1]]
            gradients = torch.autograd.grad(features.sum(), parameters, allow_unused=True)
        self.train(was_training)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)

    def probe(self) -> Tensor:
        """The smallest image that is worth passing through to learn how the layers connect."""
        return torch.zeros(1, 3, 64, 64, device=next(self.parameters()).device)


def _create(name: str, pretrained: bool) -> Any:
    # Only registered names: a model file must not be able to point timm at a hub or a folder.
    if ":" in name or not timm.is_model(name):
        raise TightboxError(f"timm has no model called {name!r}. `timm.list_models(pretrained=True)` lists them.")
    try:
        return timm.create_model(name, features_only=True, pretrained=pretrained)
    except Exception as error:  # timm and the hub client share no exception type
        cause = str(error).strip().partition("\n")[0].partition(". ")[0][:200]
        if not pretrained:
            raise TightboxError(f"Could not build backbone {name!r} ({cause}). Choose another --backbone.") from error
        raise TightboxError(
            f"Could not download the pretrained weights of backbone {name!r} ({cause}). Check that huggingface.co "
            "can be reached, choose another --backbone, or start from random weights with `--from nothing`."
        ) from error
