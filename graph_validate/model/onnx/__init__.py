"""The ONNX format, with the operators that ONNX Runtime adds to it."""
