"""Object detection whose boxes fit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tightbox.quick_imports import collector_paused

if TYPE_CHECKING:
    from tightbox.api import evaluate as evaluate
    from tightbox.api import explain as explain
    from tightbox.api import load as load
    from tightbox.api import predict as predict
    from tightbox.datasets import check_dataset as check_dataset
    from tightbox.datasets import convert_dataset as convert_dataset
    from tightbox.datasets import read_dataset as read_dataset
    from tightbox.demonstration import demo as demo
    from tightbox.detections import Detections as Detections
    from tightbox.errors import TightboxError as TightboxError
    from tightbox.evaluation import Metrics as Metrics
    from tightbox.exporting import export as export
    from tightbox.importing import import_checkpoint as import_checkpoint
    from tightbox.inference import Model as Model
    from tightbox.inference.frames import predict_video as predict_video
    from tightbox.refining import refine as refine
    from tightbox.training.api import train as train

# Each name is imported on first use, so that the command line starts without NumPy or torch.
_EXPORTS = {
    "Detections": "tightbox.detections",
    "Metrics": "tightbox.evaluation",
    "Model": "tightbox.inference",
    "TightboxError": "tightbox.errors",
    "check_dataset": "tightbox.datasets",
    "convert_dataset": "tightbox.datasets",
    "demo": "tightbox.demonstration",
    "evaluate": "tightbox.api",
    "explain": "tightbox.api",
    "export": "tightbox.exporting",
    "import_checkpoint": "tightbox.importing",
    "load": "tightbox.api",
    "predict": "tightbox.api",
    "predict_video": "tightbox.inference.frames",
    "read_dataset": "tightbox.datasets",
    "refine": "tightbox.refining",
    "train": "tightbox.training.api",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("tightbox")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'tightbox' has no attribute {name!r}")
    with collector_paused():
        return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})
