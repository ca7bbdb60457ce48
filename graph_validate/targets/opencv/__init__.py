"""The `opencv` target: OpenCV's dnn module, on the models that ONNX Runtime gets."""
