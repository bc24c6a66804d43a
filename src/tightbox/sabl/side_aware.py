"""Side-aware feature extraction, and the bucket predictors on it (SABL 3.1)."""

from typing import Literal

import torch
from torch import Tensor, nn

Pooling = Literal["attention", "max", "mean"]


class AxisFeatures(nn.Module):
    """Reduces [R, C, S, S] regions to [R, C, S * upsample], pooling `across` the rows (2) or the columns (3)."""

    def __init__(self, channels: int, convs: int, upsample: int, pooling: Pooling, across: int) -> None:
        super().__init__()
        self.pooling, self.across = pooling, across
        self.attention = nn.Conv2d(channels, 1, 1) if pooling == "attention" else None
        layers: list[nn.Module] = []
        for _ in range(convs):
            layers += [nn.Conv1d(channels, channels, 3, padding=1), nn.ReLU()]
        if upsample > 1:
            layers += [nn.ConvTranspose1d(channels, channels, upsample, stride=upsample), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def pool(self, regions: Tensor) -> Tensor:
        if self.attention is None:
            return regions.amax(self.across) if self.pooling == "max" else regions.mean(self.across)
        # As in the authors' code: a sigmoid divided by its sum, not a softmax.
        weights = self.attention(regions).sigmoid()
        return (regions * weights).sum(self.across) / weights.sum(self.across).clamp(min=1e-12)

    def forward(self, regions: Tensor) -> Tensor:
        return self.layers(self.pool(regions))


class SideAware(nn.Module):
    """Maps [R, C, S, S] regions to the outputs of `Buckets` with S * upsample / 2 buckets a side.

    With `regress_from`, that number of positions, each side's features give one output instead, for `Boundaries`.
    """

    def __init__(
        self,
        channels: int,
        convs_2d: int = 2,
        convs_1d: int = 1,
        upsample: int = 2,
        pooling: Pooling = "attention",
        regress_from: int | None = None,
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(convs_2d):
            layers += [nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True)]
        self.convs = nn.Sequential(*layers)
        self.x = AxisFeatures(channels, convs_1d, upsample, pooling, across=2)
        self.y = AxisFeatures(channels, convs_1d, upsample, pooling, across=3)
        self.logits = None if regress_from else nn.Linear(channels, 1)
        self.offsets = nn.Linear(channels * (regress_from or 1), 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)
        for small in (self.x.attention, self.y.attention, self.logits):
            if small is not None:
                nn.init.normal_(small.weight, std=0.01)
        nn.init.normal_(self.offsets.weight, std=0.001)

    def forward(self, regions: Tensor) -> Tensor:
        regions = self.convs(regions)
        axes = torch.stack([self.x(regions), self.y(regions)], 1).mT  # [R, 2, positions, C]
        half = (axes.shape[2] + 1) // 2
        # Left, top, right, bottom, each from the outside inward.
        sides = torch.cat([axes[:, :, :half], axes[:, :, -half:].flip(2)], 1)
        if self.logits is None:
            return self.offsets(sides.flatten(2)).flatten(1).float()
        return torch.stack([self.logits(sides), self.offsets(sides)], 1).flatten(1).float()
