"""ONNX Runtime with a planted fault: it crashes on any whole model."""

import os

from graph_validate.model.onnx.runner import OnnxRunner


class CrashingRunner(OnnxRunner):
    def compute(self, feeds, keys, unfolded):
        os.abort()


open_backend = CrashingRunner
