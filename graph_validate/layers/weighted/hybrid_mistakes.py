"""Mistakes in reading quantised weights: their scales, their offsets, and codes that lie two to a byte."""

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FOUR_BIT_TYPES, Array
from graph_validate.core.tensors import Table
from graph_validate.verify.trial import Trial, Variants, mistake

GGML_BLOCK = 32  # its bytes hold the codes j and j + 16


def _with_tables(trial: Trial, **tables: Array) -> Trial:
    return trial.with_quant("weights", **{name: Table(table) for name, table in tables.items()})


def _middle(trial: Trial) -> int:
    return (sum(CODE_RANGES[trial.layer.inputs["weights"].type]) + 1) // 2


@mistake("offset-ignored", lambda layer: layer.is_hybrid and layer.inputs["weights"].type in CODE_RANGES)
def _offset_ignored(trial: Trial) -> Variants:
    yield "the weights offset is ignored", trial.with_quant("weights", offset=0)
    yield f"every weights offset is taken to be {_middle(trial)}", trial.with_quant("weights", offset=_middle(trial))


@mistake("block-wrong", lambda layer: layer.inputs["weights"].quant and layer.inputs["weights"].blocks > 1)
def block_wrong(trial: Trial) -> Variants:
    spec = trial.layer.inputs["weights"]
    own = {"scale": spec.by_block(spec.scale), "offset": spec.by_block(spec.zero)}
    blocks = np.arange(spec.blocks)
    has_offsets = spec.type in CODE_RANGES
    for names in (("scale",), ("offset",), ("scale", "offset"))[: 3 if has_offsets else 1]:
        both = " and the ".join(names)
        for wording, taken in (
            (f"every block has the {both} of the first", 0 * blocks),
            (f"the last block has the {both} of the one before it", np.minimum(blocks, spec.blocks - 2)),
            (f"each block after the first has the {both} of the one before it", np.maximum(blocks - 1, 0)),
            (f"each block before the last has the {both} of the next one", np.minimum(blocks + 1, spec.blocks - 1)),
            (f"each block has the {both} of the one before it in its filter", np.roll(blocks, 1)),
            (f"each block has the {both} of the next one in its filter", np.roll(blocks, -1)),
            (f"the blocks of each pair have each other's {both}", np.minimum(blocks ^ 1, spec.blocks - 1)),
            (f"both blocks of each pair have the {both} of the first", blocks // 2 * 2),
        ):
            yield wording, _with_tables(trial, **{name: own[name][:, taken] for name in names})
        for wording, step in (("before", 1), ("after", -1)):
            moved = {name: np.roll(own[name], step) for name in names}
            yield f"each block has the {both} of the one {wording} it in memory", _with_tables(trial, **moved)
        swapped = {name: own[name].reshape(spec.blocks, -1).T for name in names}
        yield f"a block looks up its {both} as [block, output]", _with_tables(trial, **swapped)
    last = blocks == spec.blocks - 1
    for offset in dict.fromkeys((0, _middle(trial))) if has_offsets else ():
        changed = _with_tables(trial, offset=np.where(last, offset, own["offset"]))
        yield f"the offset of the last block is taken to be {offset}", changed
    weights = trial.tensors["weights"].astype(np.float32)
    tail = np.moveaxis(spec.zeros(), spec.axes.index("o"), 0)
    filters = np.moveaxis(weights, spec.axes.index("o"), 0)
    start = (spec.blocks - 1) * trial.layer.attrs["weights-block"]
    np.copyto(filters, tail, where=(np.arange(filters[0].size) >= start).reshape(filters.shape[1:]))
    yield "the last block is left out of each sum", trial.with_tensors(weights=weights)


@mistake("nibbles-wrong", lambda layer: layer.inputs["weights"].type in FOUR_BIT_TYPES)
def _nibbles_wrong(trial: Trial) -> Variants:
    spec, weights = trial.layer.inputs["weights"], trial.tensors["weights"]
    if spec.type == "int4":
        yield "the sign of the weights is not extended", trial.with_tensors(weights=weights & 15)
    else:
        yield "the weights are read as int4", trial.with_tensors(weights=(weights ^ 8).astype(np.int8) - 8)
    for wording, length in (("the tensor", weights.size), ("each filter", weights.size // len(weights))):
        lines = np.pad(weights.reshape(-1, length), ((0, 0), (0, length % 2)))
        swapped = lines.reshape(len(lines), -1, 2)[..., ::-1].reshape(lines.shape)[:, :length]
        changed = trial.with_tensors(weights=swapped.reshape(weights.shape))
        yield f"the two weights in each byte of {wording} change places", changed
    if weights.size % GGML_BLOCK == 0:
        for wording, shape in (("read", (-1, GGML_BLOCK // 2, 2)), ("packed", (-1, 2, GGML_BLOCK // 2))):
            changed = trial.with_tensors(weights=weights.reshape(shape).swapaxes(1, 2).reshape(weights.shape))
            yield f"each byte is {wording} as the weights j and j + 16, as in ggml, and not as neighbours", changed


HYBRID_MISTAKES = _offset_ignored, block_wrong, _nibbles_wrong
