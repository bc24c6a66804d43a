"""From images to detections, for any backend and without torch."""

from tightbox.inference.backend import Backend
from tightbox.inference.model import Model, Prediction

__all__ = ["Backend", "Model", "Prediction"]
