"""Changes inside a backbone: the papers' additions, and the `tight` models' cuts."""

from timm.models.efficientnet import EfficientNetFeatures
from timm.models.mobilenetv3 import MobileNetV3Features
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional

from tightbox.errors import TightboxError
from tightbox.nn.backbone import Backbone
from tightbox.nn.layers import DeformableConv, initialize


class NonLocal(nn.Module):
    """Every cell attends to every other (Wang et al., 2018). It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, 3 * (channels // 2))
        self.output = nn.Linear(channels // 2, channels)
        initialize(self.project, 0.01)
        initialize(self.output, 0.0)

    def forward(self, features: Tensor) -> Tensor:
        cells = features.permute(0, 2, 3, 1)
        query, key, value = self.project(cells.flatten(1, 2))[:, None].chunk(3, -1)
        gathered = functional.scaled_dot_product_attention(query, key, value)
        return features + self.output(gathered).reshape(cells.shape).permute(0, 3, 1, 2)


def trim_blocks(backbone: Backbone, count: int) -> None:
    """Drop the last blocks of a MobileNet or EfficientNet, which hold many weights for the few cells that they see."""
    body = backbone.body
    is_known = isinstance(body, MobileNetV3Features | EfficientNetFeatures)
    dropped = [(stage, place) for stage in body.blocks for place in range(len(stage))][-count:] if is_known else []
    layers = [layer for stage, place in dropped for layer in stage[place].modules() if isinstance(layer, nn.Conv2d)]
    if not layers or any(layer.stride != (1, 1) for layer in layers):
        raise TightboxError(f"This backbone has no {count} last blocks that can be left off. Use `--set trim=0`.")
    for stage, place in dropped:
        stage[place] = nn.Identity()
    backbone.channels[-1] = layers[0].in_channels


def insert_non_local(backbone: Backbone) -> None:
    """Put a block before the last one of the stride-16 stage, or after a stage that is not a plain sequence."""
    if backbone.channels_come_last:
        raise TightboxError("A non-local block needs a convolutional backbone. Choose one, or a model without -nl.")
    level = backbone.strides.index(16)
    name = backbone.body.feature_info.module_name()[backbone.indices[level]]
    modules = dict(backbone.body.named_modules())
    name = name if name in modules else name.replace(".", "_", 1)  # timm flattens a model's outer sequences
    stage, block = modules[name], NonLocal(backbone.channels[level])
    if isinstance(stage, nn.Sequential) and len(stage) > 1:
        stage[-1] = nn.Sequential(block, stage[-1])
    else:
        backbone.body.set_submodule(name, nn.Sequential(stage, block))


def make_deformable(backbone: Backbone) -> None:
    """Give each block of the last three stages a deformable second convolution, keeping its weights."""
    for block in _late_blocks(backbone, (BasicBlock, Bottleneck), "deformable=true needs a ResNet or a ResNeXt"):
        plain = block.conv2
        block.conv2 = DeformableConv(plain.in_channels, plain.out_channels, plain.stride[0], plain.groups, bias=False)
        block.conv2.weight = plain.weight


def stride_as_caffe(backbone: Backbone) -> None:
    for block in _late_blocks(backbone, (Bottleneck,), "caffe_strides=true needs a ResNet of 50 layers or more"):
        block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride


def _late_blocks(backbone: Backbone, kinds: tuple[type, ...], need: str) -> list[BasicBlock | Bottleneck]:
    blocks = [block for stage in ("layer2", "layer3", "layer4") for block in getattr(backbone.body, stage, [])]
    if not blocks or not all(isinstance(block, kinds) for block in blocks):
        raise TightboxError(f"{need}. Choose such a --backbone, or set the option to false.")
    return blocks
