"""graph-validate in a project's own tests: pytest examples/test_kernels.py"""

from pathlib import Path

import numpy as np
import pytest

from graph_validate import ConvolutionLayer, InputLayer, OutputLayer, Stream, TensorInfo, VerifyAccessor, validate


@pytest.mark.parametrize("channels", [3, 4, 5])  # around one NEON vector
def test_my_kernel(channels):
    result = validate("conv", kernel=Path(__file__).with_name("conv.c"), channels=channels, padding_mode="same")
    assert result.verdict == "pass", str(result)


def test_a_box_filter_on_opencl():
    image = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1)
    expected = np.array([[8, 12], [20, 24]], np.float32)
    graph = (
        Stream("cl")
        << InputLayer(TensorInfo(image.shape), image)
        << ConvolutionLayer(np.ones((1, 2, 2, 1), np.float32))
        << OutputLayer(VerifyAccessor(reference=expected))
    )
    result = graph.run()
    assert result.verdict == "pass", str(result)
