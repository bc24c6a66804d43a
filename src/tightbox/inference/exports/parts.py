"""The named tensors of an export, at which a part of it can be cut out.

The whole graph takes photos. tightbox makes its own canvases, of tiles and mirror images too, and runs only a part.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tightbox.spec import ModelSpec

Shape = tuple[int | str, ...]  # a name stands for a size that varies
Session = Callable[[Sequence[NDArray[Any]]], list[NDArray[Any]]]


class Port(NamedTuple):
    name: str
    dtype: str
    shape: Shape


class Part(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]

    def fixed(self, sizes: Mapping[str, int]) -> "Part":
        """The same part for inputs of only these sizes, which a runtime can plan for ahead."""
        shapes = [tuple(sizes.get(str(size), size) for size in port.shape) for port in self.inputs]
        inputs = tuple(port._replace(shape=shape) for port, shape in zip(self.inputs, shapes, strict=True))
        return self._replace(inputs=inputs)


CANVASES = Port("canvases", "uint8", ("batch", "canvas_height", "canvas_width", 3))
SIZES = Port("sizes", "int64", ("batch", 2))
THRESHOLD = Port("threshold", "float32", ())
ROUGH_BOXES = Port("rough_boxes", "float32", ("batch", "rough_count", 4))

DETECTING = Part((CANVASES, SIZES, THRESHOLD), ("canvas_boxes", "canvas_scores", "canvas_labels"))
REFINING = Part((CANVASES, SIZES, ROUGH_BOXES), ("refined_boxes", "side_confidence"))


class ExportFile(Protocol):
    """An export, opened by its runtime."""

    spec: ModelSpec
    on_cpu: bool

    def compile(self, part: Part) -> Session: ...
