"""Inference on a CUDA GPU: half precision, and as few launches and plans as can be."""

import gc
import logging
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

from tightbox.nn.layers import DeformableConv
from tightbox.sabl.refiner import Refiner
from tightbox.sabl.side_aware import SideAware

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

PLAIN_RUNS = 16  # of one shape. cuDNN takes about a second to plan for it, which mixed photos would never repay
MOST_RECORDED_SHAPES = 8
MOST_RECORDED_PIXELS = 2**21  # in a batch; a larger one keeps the GPU busy anyway
LEAST_REGIONS = 32
TENSOR_CORES = (7, 0)  # the compute capability from which half precision is faster
MAP_PARTS = ("backbone", "pyramid", "class_tower", "box_tower")  # their shapes follow from the canvas alone
# A recording that fails spoils the process's CUDA state, so only layers that never involve the host are recorded.
RECORDABLE = (
    *("torch.nn.", "tightbox.", "timm.layers.", "timm.models._"),
    *(f"timm.models.{family}" for family in ("resnet", "mobilenetv3", "efficientnet", "convnext")),
)

_ONE_AT_A_TIME = threading.Lock()  # cuDNN's switch is global, and a recording has one set of inputs


class _Mode:
    """What the wrapped parts of one network are to do in the present run."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.replay, self.plan_regions = device, False, False
        # Outputs are copied as soon as a recording has run, so all of them can share their memory.
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mode, (self.device,)


class GpuRunner:
    """Changes a network for good, and runs it."""

    def __init__(self, network: nn.Module, device: torch.device, float32: bool) -> None:
        self.device, self.mode = device, _Mode(device)
        self.half = not float32 and torch.cuda.get_device_capability(device) >= TENSOR_CORES
        self.runs: Counter[tuple[int, ...]] = Counter()
        self.recorded: set[tuple[int, ...]] = set()
        self.checksum = Checksum(network, device)
        for name, part in list(network.named_modules()):
            if name.rpartition(".")[2] in MAP_PARTS and _is_recordable(part):
                network.set_submodule(name, _Replayed(part, self.mode))
            elif isinstance(part, SideAware):
                network.set_submodule(name, _OnRegions(part, self.mode))
            elif isinstance(part, Refiner):
                network.set_submodule(f"{name}.fine", _Unplanned(part.fine, self.mode))
                network.set_submodule(f"{name}.content", _OnRegions(part.content, self.mode))

    def __call__(self, work: Callable[[], Result], shape: tuple[int, ...]) -> Result:
        """Do `work`, which runs the network on images of this [B, H, W, 3] shape."""
        with _ONE_AT_A_TIME, torch.cuda.device(self.device), _cudnn(self._count(shape)):
            if self.half:
                with torch.autocast("cuda", torch.float16, cache_enabled=False):
                    result = work()
                if self.checksum.total.isfinite():
                    return result
                logger.warning("This model's features overflow half precision, so it runs in float32 from here on.")
                self.half = False
            with torch.autocast("cuda", enabled=False):
                return work()

    def _count(self, shape: tuple[int, ...]) -> bool:
        """Set the mode for one more run, and say whether its shape is common enough to plan for."""
        self.runs[shape] += 1
        is_common = self.runs[shape] > PLAIN_RUNS
        has_room = len(self.recorded) < MOST_RECORDED_SHAPES and shape[0] * shape[1] * shape[2] <= MOST_RECORDED_PIXELS
        if is_common and has_room and shape not in self.recorded:
            gc.collect()  # an old recording must not be freed during a new one
            self.recorded.add(shape)
        self.mode.replay, self.mode.plan_regions = shape in self.recorded, self.runs.total() > PLAIN_RUNS
        return is_common


class Checksum:
    """A sum of the main parts' outputs. An overflow shows in it, where suppression would silently drop the boxes."""

    @torch.inference_mode(False)  # recordings write to it
    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.total = torch.zeros((), device=device)
        for name, part in network.named_modules():
            if name.rpartition(".")[2] in (*MAP_PARTS, "classify") or isinstance(part, SideAware):
                part.register_forward_hook(self.add)

    def add(self, _: nn.Module, __: object, outputs: object) -> None:
        for output in tree_leaves(outputs):
            self.total.add_(output.sum(dtype=torch.float32))


def _cudnn(enabled: bool) -> AbstractContextManager[None]:
    return torch.backends.cudnn.flags(enabled=enabled, allow_tf32=False)  # what is float32 stays so


def _is_recordable(part: nn.Module) -> bool:
    kinds = {type(layer) for layer in part.modules()}
    return DeformableConv not in kinds and all(kind.__module__.startswith(RECORDABLE) for kind in kinds)


class _Wrapper(nn.Module):
    def __init__(self, inner: nn.Module, mode: _Mode) -> None:
        super().__init__()
        self.inner, self.mode = inner, mode

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("inner"), name)


class _OnRegions(_Wrapper):
    """Rounds the number of regions up to a power of two, so that cuDNN plans for a few shapes and not for each."""

    def forward(self, regions: Tensor) -> Tensor:
        count = len(regions)
        if not self.mode.plan_regions:
            return self.inner(regions)
        missing = max(LEAST_REGIONS, 1 << (count - 1).bit_length()) - count
        padded = functional.pad(regions.permute(0, 2, 3, 1), (0, 0) * 3 + (0, missing)).permute(0, 3, 1, 2)
        with _cudnn(True):
            return self.inner(padded)[:count]


class _Unplanned(_Wrapper):
    """For a light layer whose shape changes from run to run."""

    def forward(self, features: Tensor) -> Tensor:
        with _cudnn(False):
            return self.inner(features)


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Any
    outputs: Any


class _Replayed(_Wrapper):
    """Runs as a CUDA graph. For one image, launching the kernels from Python takes longer than they do."""

    def __init__(self, inner: nn.Module, mode: _Mode) -> None:
        super().__init__(inner, mode)
        self.recordings: dict[tuple[object, ...], _Recording] = {}

    def forward(self, maps: Any) -> Any:
        """From a tensor or a list of them to the same."""
        if not self.mode.replay:
            return self.inner(maps)
        given = tree_leaves(maps)
        key = (torch.is_autocast_enabled("cuda"), *((one.shape, one.dtype) for one in given))
        if key not in self.recordings:
            self.recordings[key] = self._record(maps)
        graph, inputs, outputs = self.recordings[key]
        for held, one in zip(tree_leaves(inputs), given, strict=True):
            held.copy_(one)
        graph.replay()
        return tree_map(torch.clone, outputs)

    @torch.inference_mode(False)  # recording makes tensors that torch shares with any other code that records
    def _record(self, maps: Any) -> _Recording:
        graph, inputs, stream = torch.cuda.CUDAGraph(), tree_map(torch.clone, maps), self.mode.stream
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.inner(inputs)  # plans and workspaces are made on a first pass
        with torch.cuda.graph(graph, self.mode.pool, stream, capture_error_mode="thread_local"):
            outputs = self.inner(inputs)
        return _Recording(graph, inputs, outputs)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"recordings": {}}  # a copy makes its own
