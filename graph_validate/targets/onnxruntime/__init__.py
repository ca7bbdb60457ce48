"""The `onnxruntime` target: ONNX Runtime's execution providers, through a model of the layer or the formula."""
