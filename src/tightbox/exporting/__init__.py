"""Writing a model as an ONNX or OpenVINO file, in float32 or int8."""

from tightbox.exporting.api import Exported, export

__all__ = ["Exported", "export"]
