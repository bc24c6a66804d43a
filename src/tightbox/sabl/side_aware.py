"""Side-aware feature extraction, and the bucket predictors on it (SABL 3.1)."""

import torch
from torch import Tensor, nn


class AxisFeatures(nn.Module):
    """Reduces [R, C, rows, columns] regions to [R, C, columns * upsample], pooling each column by attention."""

    def __init__(self, channels: int, convs: int, upsample: int) -> None:
        super().__init__()
        self.attention = nn.Conv2d(channels, 1, 1)
        layers: list[nn.Module] = []
        for _ in range(convs):
            layers += [nn.Conv1d(channels, channels, 3, padding=1), nn.ReLU()]
        if upsample > 1:
            layers += [nn.ConvTranspose1d(channels, channels, upsample, stride=upsample), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def pool(self, regions: Tensor) -> Tensor:
        # As in the authors' code: a sigmoid divided by its sum, not a softmax.
        weights = self.attention(regions).sigmoid()
        return (regions * weights).sum(2) / weights.sum(2).clamp(min=1e-12)

    def forward(self, regions: Tensor) -> Tensor:
        return self.layers(self.pool(regions))


class SideAware(nn.Module):
    """Maps [R, C, S, S] regions to the outputs of `Buckets` with S * upsample / 2 buckets a side."""

    def __init__(self, channels: int, convs_2d: int = 2, convs_1d: int = 1, upsample: int = 2) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(convs_2d):
            layers += [nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True)]
        self.convs = nn.Sequential(*layers)
        self.x = AxisFeatures(channels, convs_1d, upsample)
        self.y = AxisFeatures(channels, convs_1d, upsample)
        self.logits = nn.Linear(channels, 1)
        self.offsets = nn.Linear(channels, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)
        for small in (self.x.attention, self.y.attention, self.logits):
            nn.init.normal_(small.weight, std=0.01)
        nn.init.normal_(self.offsets.weight, std=0.001)

    def forward(self, regions: Tensor) -> Tensor:
        regions = self.convs(regions)
        axes = torch.stack([self.x(regions), self.y(regions.mT)], 1).mT  # [R, 2, positions, C]
        near, far = axes.chunk(2, dim=2)
        sides = torch.cat([near, far.flip(2)], 1)  # left, top, right, bottom, each from the outside inward
        return torch.stack([self.logits(sides), self.offsets(sides)], 1).flatten(1).float()
