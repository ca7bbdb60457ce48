"""Adapters for kernels that we did not write: those of Debian's XNNPACK and CLBlast.

A case's `note` plants a fault in how they are called.
"""

import ctypes

import numpy as np

XNN_EXTRA_BYTES = 16  # that its kernels may read past a tensor
ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112


def xnnpack(case, tensors, device):
    layer, fault = device.layer, case.get("note")
    sizes, handle, y = (layer.channels, layer.out_channels), device.scratch(1, np.uint64), device.output()
    x = device.buffer(tensors["input"], extra=XNN_EXTRA_BYTES * (fault != "no room to read"))
    high = np.inf if fault == "no upper limit" else layer.output_max
    assert device.call("xnn_initialize", None) == 0
    constants = tensors["weights"], tensors.get("bias")
    assert (
        device.call("xnn_create_fully_connected_nc_f32", *sizes, *sizes, *constants, layer.output_min, high, 0, handle)
        == 0
    )
    operator = handle.read()[0]
    assert (
        device.call("xnn_setup_fully_connected_nc_f32", operator, layer.batch + (fault == "a row too many"), x, y, None)
        == 0
    )
    assert device.call("xnn_run_operator", operator, None) == 0
    device.call("xnn_delete_operator", operator)
    return y


def clblast(case, tensors, device):
    layer, y = device.layer, device.output()
    (rows, depth), columns = tensors["input"].shape, layer.out_channels
    beta = 1 if case.get("note") == "adds to its output" else 0

    def matrix(memory, pitch):
        return ctypes.c_void_p(memory.handle.int_ptr), ctypes.c_size_t(0), ctypes.c_size_t(pitch)

    a, b = (matrix(device.buffer(tensors[role]), depth) for role in ("input", "weights"))
    sizes, queue = map(ctypes.c_size_t, (rows, columns, depth)), ctypes.c_void_p(device.queue.int_ptr)
    words = ctypes.c_float(1), *a, *b, ctypes.c_float(beta), *matrix(y, columns), ctypes.byref(queue), None
    assert ctypes.CDLL("libclblast.so.1").CLBlastSgemm(ROW_MAJOR, AS_IT_IS, TRANSPOSED, *sizes, *words) == 0
    return y
