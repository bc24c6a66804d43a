"""Running ONNX and OpenVINO exports, without torch."""
