"""What a model finds in one image."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightbox.errors import TightboxError


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Boxes [N, 4] as xyxy in the image's pixels, scores [N] and labels [N]; `names[label]` is a class's name.

    Refined boxes also have a `side_confidence` [N, 4], from 0 to 1, for the left, top, right and bottom.
    """

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    names: Sequence[str]
    side_confidence: NDArray[np.float32] | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        """Join one or more results that have the same `names`."""
        sides = [part.side_confidence for part in parts if part.side_confidence is not None]
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            parts[0].names,
            np.concatenate(sides) if len(sides) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> "Detections":
        """Select by position, slice, mask or list of positions."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        sides = None if self.side_confidence is None else self.side_confidence[rows]
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.names, sides)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        counts = Counter(self.class_names).most_common()
        return f"<Detections: {', '.join(f'{count} {name}' for name, count in counts) or 'none'}>"

    @property
    def class_names(self) -> list[str]:
        """The name of each box's class."""
        return [self.names[label] for label in self.labels.tolist()]

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with `class_name` and any `side_confidence` in its `data`."""
        try:
            supervision = import_module("supervision")
        except ImportError as error:
            raise TightboxError("This needs supervision. Install it with: pip install supervision") from error
        data: dict[str, Any] = {"class_name": np.array(self.class_names, str)}
        if self.side_confidence is not None:
            data["side_confidence"] = self.side_confidence.copy()
        return supervision.Detections(
            xyxy=self.boxes.copy(), confidence=self.scores.copy(), class_id=self.labels.copy(), data=data
        )

    def draw(self, image: Any) -> NDArray[np.uint8]:
        """An RGB copy of `image` (a path, a PIL image or an RGB array) with the boxes, names and scores on it."""
        from tightbox.drawing import draw_boxes
        from tightbox.images import to_rgb

        captions = [f"{name} {score:.2f}" for name, score in zip(self.class_names, self.scores, strict=True)]
        return draw_boxes(to_rgb(image), self.boxes, self.labels, captions)
