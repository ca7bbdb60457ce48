"""The `onnxruntime` target: ONNX Runtime's CPU kernels, through a model of one operator and its activation."""
