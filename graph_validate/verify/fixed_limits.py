"""The rule of Arm Compute Library's validate programs, for users who ask for a fixed tolerance."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array, Tensors, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.reference.expected import Expected, Standard, expected_tiles

# Relative limit, absolute limit, share that may miss: for f32, for 16-bit floats, and for quantised types.
_ACL_TABLE = {
    ("conv", "neon"): ((0.01, 0.002, 0), (0.2, 0.2, 0.07), (0, 0, 0)),
    ("conv", "cl"): ((0.5, 0.0001, 0.07), (0.2, 0, 0.07), (1, 0, 0)),
    ("depthwise", "neon"): ((0.01, 0.002, 0), (0.01, 0.2, 0.05), (1, 0, 0)),
    ("depthwise", "cl"): ((0.01, 0, 0), (0.01, 0, 0.05), (0, 0, 0)),
    ("fully-connected", "neon"): ((0.01, 0.1, 0), (0.2, 0.3, 0.07), (1, 1, 0)),
    ("fully-connected", "cl"): ((0.05, 0.0001, 0.07), (0.2, 0, 0.07), (1, 1, 0)),
}
_ACL_NEON_WINOGRAD = 0.05
_ACL_ALWAYS_FORGIVEN = 1e-5
_ACL_FORGIVEN_AT_ZERO = 0.01


def fixed_limits(params: ExampleParams) -> tuple[float, float, float]:
    """The relative limit, the absolute limit, and the share of the values that may miss both."""
    table: tuple[float, float, float] = (0, 0, 0)
    if params.tolerance == "acl" and params.weighted:
        target, column = "cl" if params.target == "cl" else "neon", 2 if params.quantised else params.type != "f32"
        table = _ACL_TABLE[params.layer, target][column]
        if (params.method, target, params.type) == ("winograd", "neon", "f32"):
            table = (_ACL_NEON_WINOGRAD, table[1], table[2])
    given = params.rel_tolerance, params.abs_tolerance, params.tolerance_num
    relative, absolute, share = (usual if value is None else value for value, usual in zip(given, table, strict=True))
    return relative, absolute, share


def fixed_tiles(
    params: ExampleParams, tensors: Tensors, output: Array, reference: "Array | None"
) -> Iterator[Expected]:
    """`output` and the user's `reference` are [pixel, channel]."""
    relative, absolute, _ = fixed_limits(params)
    for tile in expected_tiles(params, tensors, Standard()):
        if reference is not None:
            value = reference[tile.pixels, tile.outputs].astype(np.float64)
        elif params.quantised:
            # Near a tie two codes are both right. Measure from the one that is nearer to the output.
            lowest, highest = np.ceil(tile.value - tile.bound), np.floor(tile.value + tile.bound)
            value = output[tile.pixels, tile.outputs].clip(lowest, highest)
        else:
            value = tile.value.astype(numpy_dtype(params.type)).astype(np.float64)
        bound = np.maximum(relative * np.nan_to_num(np.abs(value), posinf=0), absolute)
        if params.tolerance == "acl":
            bound = np.maximum(bound, np.where(value == 0, _ACL_FORGIVEN_AT_ZERO, _ACL_ALWAYS_FORGIVEN))
        # A NaN in the user's reference matches nothing, unless ours has one there too.
        bound[np.isnan(value) & ~np.isnan(tile.value)] = np.nan
        yield Expected(tile.pixels, tile.outputs, value, bound)
