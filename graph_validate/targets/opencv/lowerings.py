"""The table of the `opencv` target."""

from graph_validate.targets.onnxruntime.lowerings import LOWERINGS as OF_ONNX
from graph_validate.targets.onnxruntime.lowerings import STEPS as STEPS_OF_ONNX

# Swish is lowered to an operator that only ONNX Runtime has, and OpenCV's Attention differs from ONNX's.
LOWERINGS = {name: lower for name, lower in OF_ONNX.items() if name not in ("swish", "attention", "convert")}
STEPS = LOWERINGS | {name: lower for name, lower in STEPS_OF_ONNX.items() if name not in OF_ONNX}
