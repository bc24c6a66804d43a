"""One optimization step."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from tightbox.errors import TightboxError
from tightbox.models.devices import keep_freed_memory
from tightbox.models.tight import TightDetector
from tightbox.models.two_stage import TwoStageHead
from tightbox.nn.detector import Detector, Targets
from tightbox.nn.losses import normalizer
from tightbox.training.average import WeightAverage
from tightbox.training.batches import Batch
from tightbox.training.freezing import prepare_for_training
from tightbox.training.optimizers import build_optimizers, bvr_rests, rate_factor
from tightbox.training.recipe import Recipe
from tightbox.training.shared_norms import live_norms, share_norms

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
CELLS_PER_OBJECT = 8  # about as many learn from each
COMPILED_PARTS = ("backbone", "pyramid")  # the heads' shapes change with the number of objects


class _Losses(nn.Module):
    """DistributedDataParallel watches `forward`, which on a detector is inference."""

    def __init__(self, network: Detector) -> None:
        super().__init__()
        self.network = network
        # Some settings leave weights unused, so it has to look for them; and it complains if it finds none.
        self.unused = nn.Parameter(next(network.parameters()).new_zeros(()))

    def forward(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.network.losses(images, sizes, targets)


class Trainer:
    """`batch` counts the images of all processes. Each process takes its own in `passes` parts."""

    def __init__(
        self,
        network: Detector,
        recipe: Recipe,
        batch: int,
        device: torch.device,
        *,
        passes: int = 1,
        precision: str = "auto",
        compile: bool = False,
    ) -> None:
        keep_freed_memory()
        self.network, self.recipe, self.batch, self.device = network.to(device), recipe, batch, device
        self.passes, self.precision = passes, choose_precision(precision, device)
        prepare_for_training(network, recipe)
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimizers = build_optimizers(network, recipe, batch)
        self.average = WeightAverage(network) if recipe.average else None
        # Summed losses have large gradients, so torch's first scale would only cost steps to overflow.
        self.scaler = torch.amp.GradScaler(device.type, init_scale=2.0**10, enabled=self.precision == "fp16")
        self.steps = 0
        self.faults = 0  # steps in a row that were skipped because they were not finite

        self._statistics = [buffer for norm in live_norms(network) for buffer in norm.buffers(recurse=False)]
        self._statistics_before = [buffer.clone() for buffer in self._statistics]
        self._samples_regions = any(isinstance(part, TwoStageHead) for part in network.children())
        self._parallel = None
        if distributed.is_available() and distributed.is_initialized():
            share_norms(network)
            self._parallel = DistributedDataParallel(_Losses(network), find_unused_parameters=True)
        for name, part in network.named_children():
            if compile and name in COMPILED_PARTS:
                part.compile()

    @property
    def result(self) -> Detector:
        """The network to validate and save."""
        return self.average.network if self.average else self.network

    def step(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Learn from one batch, `progress` of the way through the run, and return its losses.

        A step whose loss or gradient is not finite changes nothing but `steps` and `faults`.
        """
        if self._statistics:
            torch._foreach_copy_(self._statistics_before, self._statistics)
        if isinstance(self.network, TightDetector):
            self.network.is_bvr_resting = bvr_rests(self.recipe, self.steps, progress)
        losses = self.backward(batch)
        norm = nn.utils.get_total_norm([weight.grad for weight in self.weights if weight.grad is not None])
        loss = torch.stack(list(losses.values())).sum()
        loss_is_finite, norm_is_finite = torch.stack([loss, norm]).isfinite().tolist()
        if loss_is_finite and norm_is_finite:
            self._update(norm, progress)
            self.faults = 0
        else:
            if self._statistics:
                torch._foreach_copy_(self._statistics, self._statistics_before)
            is_finding_scale = loss_is_finite and self.scaler.get_scale() > 1
            self.faults += not is_finding_scale
        self.scaler.update()
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        self.steps += 1
        return losses

    def backward(self, batch: Batch) -> dict[str, Tensor]:
        """Leave the whole batch's gradients on the weights, and return its losses."""
        shares, parts = [], batch.to(self.device).parts(self.passes)
        for number, (part, weight) in enumerate(zip(parts, self._weigh(parts), strict=True), start=1):
            with self._parallel.no_sync() if self._parallel and number < self.passes else nullcontext():
                with torch.autocast(self.device.type, HALF_TYPES.get(self.precision), self.precision in HALF_TYPES):
                    losses = (self._parallel or self.network.losses)(*part)
                share = torch.stack(list(losses.values())).float() * weight
                self.scaler.scale(share.sum()).backward()
            shares.append(share.detach())
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        total = torch.stack(shares).sum(0)
        if self._parallel:
            distributed.all_reduce(total)
            total /= distributed.get_world_size()
        return dict(zip(losses, total, strict=True))

    def _weigh(self, parts: list[Batch]) -> Sequence[float] | Tensor:
        """Each pass's share of the batch, by what its losses were divided by: regions, or else positive cells.

        Weighed alike, a pass without objects would be divided by one and outweigh the rest.
        """
        if len(parts) == 1:
            return [1.0]
        if self._samples_regions:
            counts = [part.sizes.new_tensor(len(part.sizes)) for part in parts]
        else:
            counts = [CELLS_PER_OBJECT * part.targets.valid.sum() for part in parts]
        weights = normalizer(torch.stack(counts))
        return weights / weights.sum()

    def _update(self, norm: Tensor, progress: float) -> None:
        if self.recipe.clip_norm:
            nn.utils.clip_grads_with_norm_(self.weights, self.recipe.clip_norm, norm)
        factor = rate_factor(self.recipe, self.steps, progress)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * factor
            optimizer.step()
        if self.average:
            self.average.update(self.steps)


def choose_precision(asked: str, device: torch.device) -> str:
    """On a GPU bf16, or fp16 where that is missing; elsewhere fp32."""
    if device.type != "cuda":
        return "fp32" if asked == "auto" else asked
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "bf16" and not has_bf16:
        raise TightboxError("This GPU has no bf16. Use --precision fp16, or auto.")
    return asked if asked != "auto" else "bf16" if has_bf16 else "fp16"
