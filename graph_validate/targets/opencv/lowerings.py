"""The table of the `opencv` target."""

from graph_validate.targets.onnxruntime.lowerings import LOWERINGS as OF_ONNX

# ONNX Runtime's own operator stands for the first, and OpenCV's Attention is another one than ONNX's.
LOWERINGS = {name: lower for name, lower in OF_ONNX.items() if name not in ("swish", "attention", "convert")}
