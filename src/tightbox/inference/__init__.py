"""From images to detections, for any backend and without torch."""

from tightbox.inference.backend import Backend
from tightbox.inference.model import ImageSource, Model, Prediction

__all__ = ["Backend", "ImageSource", "Model", "Prediction"]
