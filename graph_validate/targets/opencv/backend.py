"""The OpenCV backend, as the host process runs it."""

import os
import re
from collections.abc import Sequence

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Step, Tensors
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.layer_struct import BINARY, UNARY
from graph_validate.targets.library import require
from graph_validate.targets.modelling import LibraryBackend, Model
from graph_validate.targets.onnxruntime.model import LAYOUT, model_of
from graph_validate.targets.onnxruntime.node import Node
from graph_validate.targets.opencv.launches import Launches
from graph_validate.targets.opencv.lowerings import LOWERINGS, STEPS

os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
_, cv2 = (require(module, "opencv") for module in ("onnx", "cv2"))

IS_OLD = cv2.__version__.startswith("4.")
COMPILE_SECONDS = 120  # OpenCV builds its OpenCL kernels in a layer's first run
# These kernels also run before or after other layers. Each counts as a layer's own only for the layers listed with it.
_HELPER_KERNELS = {
    r"ReLU6?Forward|clip\w*": UNARY,
    r"permute|transpose\w*": ("transpose", "space-to-depth", "depth-to-space"),
    r"set\w*|convertTo|copy\w*|dummy\w*": (),
}
# Without the first variable, OpenCV takes only Intel's GPUs.
OPENCL_VARIABLES = {"OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1", "OPENCV_OPENCL_DEVICE": ":GPU|CPU:"}
SCRIPT = """import cv2


def run(path, feeds):
    os.environ.update({variables!r})
    cv2.setNumThreads({threads})
    net = cv2.dnn.readNetFromONNX(path{engine})
    net.enableWinograd({winograd})
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_{target})
    for name, tensor in feeds.items():
        net.setInput(cv2.Mat(tensor, wrap_channels=False), name)
    return net.forward({results!r})
"""


def _refusal(error: Exception) -> UnsupportedError:
    return UnsupportedError(f"OpenCV refuses this layer: {' '.join(str(error).split())[-300:]}")


def _is_layers_kernel(kernel: str, layer: Layer) -> bool:
    return all(
        layer.operator in layers or not re.fullmatch(pattern, kernel) for pattern, layers in _HELPER_KERNELS.items()
    )


def _refuse_tensors(layer: Layer) -> None:
    fed = [spec for spec in layer.inputs.values() if not spec.constant]
    types = {spec.type for spec in (*fed, *layer.outputs.values())}
    refuse_if(types != {"f32"} or layer.is_hybrid, "The opencv target takes f32.")
    refuse_if(
        IS_OLD and len(fed) > 1 and any(len(spec.shape) == 1 for spec in fed),
        "OpenCV 4 takes an input of rank 1 for a column, of rank 2.",
    )


def _with_equal_ranks(step: Step) -> Step:
    """Give both operands of a binary step the output's rank: OpenCV 4 does not broadcast a vector as ONNX does."""
    layer = step.layer
    for role, spec in layer.inputs.items() if layer.operator in BINARY else ():
        shape = (1,) * (len(layer.output.shape) - len(spec.shape)) + spec.shape
        layer = layer.with_spec(role, shape=shape, axes=layer.output.axes)
    return step._replace(layer=layer)


class OpenCvBackend(LibraryBackend):
    layout, reads_onnx = LAYOUT, True

    def __init__(self, device: str | None) -> None:
        self._launches, place = None, "cpu"
        if (device or "").lower() == "opencl":
            if not hasattr(cv2.dnn, "ENGINE_CLASSIC") and not IS_OLD:
                raise TargetError(
                    f"The dnn module of OpenCV {cv2.__version__} has no OpenCL. Install 'opencv-python-headless<5'."
                )
            self._launches, self.first_run_seconds = Launches(), COMPILE_SECONDS
            os.environ.update(OPENCL_VARIABLES | os.environ)
            if not cv2.ocl.useOpenCL():
                raise TargetError("OpenCV found no OpenCL device. Install a driver, or set OPENCV_OPENCL_DEVICE.")
            place = f"opencl, {cv2.ocl.Device.getDefault().name()}"
        self.description = f"{place} (OpenCV {cv2.__version__})"

    def _begin(self, params: ExampleParams, operands: Tensors) -> None:
        if program := params.layer.program:
            program = program._replace(steps=tuple(map(_with_equal_ranks, program.steps)))
            params = params._replace(layer=params.layer._replace(program=program))
        super()._begin(params, operands)
        refuse_if(
            program and self._launches,
            "OpenCV does not tell which steps it leaves to the processor. Try --device cpu.",
        )
        if self._file:
            _refuse_tensors(params.layer)

    def lower(self, params: ExampleParams, operands: Tensors) -> Node:
        layer, is_formula = params.layer, self._params.layer.program is not None
        lower, winograd = lowering(STEPS if is_formula else LOWERINGS, params), layer.attrs.get("method") == "winograd"
        _refuse_tensors(layer)
        refuse_if(winograd and self._launches, "OpenCV has Winograd's method only on the processor.")
        try:
            return lower(layer.with_attrs({"method": "default"}) if winograd else layer, operands)
        except UnsupportedError as error:
            raise UnsupportedError(str(error).replace("ONNX Runtime", "OpenCV")) from None

    def load(self, model: Model, results: Sequence[str]) -> str:
        cv2.setNumThreads(self._params.run.threads or -1)
        engine = [cv2.dnn.ENGINE_CLASSIC] if self._launches and hasattr(cv2.dnn, "ENGINE_CLASSIC") else []
        try:
            self._net = cv2.dnn.readNetFromONNX(np.frombuffer(model_of(model, results, shaped=True), np.uint8), *engine)
            # If OpenCV picked Winograd unasked, it would be held to limits that are not Winograd's.
            self._net.enableWinograd(self._params.layer.attrs.get("method") == "winograd")
            if self._launches:
                self._net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
                self._net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
        except cv2.error as error:
            raise _refusal(error) from None
        self._is_cold = True
        return ""

    def written(self, model: Model, results: Sequence[str]) -> tuple[str, bytes, str]:
        code = SCRIPT.format(
            variables={name: os.environ[name] for name in OPENCL_VARIABLES if self._launches},
            engine=", cv2.dnn.ENGINE_CLASSIC" if self._launches and not IS_OLD else "",
            winograd=self._params.layer.attrs.get("method") == "winograd",
            target="OPENCL" if self._launches else "CPU",
            threads=self._params.run.threads or -1,
            results=list(results),
        )
        return "model.onnx", model_of(model, results, shaped=True), code

    def set_feed(self, feed: Tensors) -> None:
        self._inputs = feed

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        run = super().run(feed, poison)
        if self._launches and self._is_cold:  # the first run also builds its kernels, and tries some out
            self._is_cold = False
            self._launches.taken()
            run = run._replace(seconds=super().run(None, poison).seconds)
            ran = any(_is_layers_kernel(name, self._params.layer) for name in self._launches.taken())
            refuse_if(not ran, f"OpenCV leaves this {self._params.layer.operator} to the processor.")
        return run

    def invoke(self) -> None:
        try:
            for name, tensor in self._inputs.items():
                # A plain array of rank 3 would be taken for an image with channels.
                self._net.setInput(cv2.Mat(tensor, wrap_channels=False), name)
            self._outputs = [np.array(each) for each in self._net.forward(self._results)]
        except cv2.error as error:
            raise _refusal(error) from None

    def outputs(self) -> Sequence[Array]:
        return self._outputs


open_backend = OpenCvBackend
