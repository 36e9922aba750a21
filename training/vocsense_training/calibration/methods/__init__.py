"""The regression methods, their domain and uncertainty, the quality gate and the export to ONNX."""
