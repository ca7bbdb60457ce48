"""Find what an operator of a .tflite file asks for and we do not know, so that it is refused and never ignored."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from graph_validate.targets.litert.model import flatbuffers, schema

UNKNOWN = ".unknown"  # the attribute that says what we do not know; no option's name starts with a dot
_READ = """adjX adjY alignCorners alpha approximate axis batchDims beginMask beta bias blockSize dilationHFactor
    dilationWFactor ellipsisMask endMask exclusive filterHeight filterWidth fusedActivationFunction halfPixelCenters
    keepDims keepNumDims mode newAxisMask newShape offset padding radius reverse shrinkAxisMask squeezeDims strideH
    strideW weightsFormat bodySubgraphIndex cellClip condSubgraphIndex container decompositionSubgraphIndex
    elseSubgraphIndex initSubgraphIndex mergeOutputs projClip rank sharedName thenSubgraphIndex timeMajor"""
# These repeat what the tensors say, or choose between kernels that the same limits hold for.
_WITHOUT_EFFECT = """asymmetricQuantizeInputs depthMultiplier inDataType num numSplits outDataType outType outputType
    potScaleInt16 quantizedBiasType valuesCount"""
_OF_A_COMPOSITE = "name compositeAttributes compositeAttributesFormat version"  # the subgraph says the same
KNOWN = frozenset(f"{_READ} {_WITHOUT_EFFECT} {_OF_A_COMPOSITE}".split())
VTABLE_HEAD = 2  # the entries of a vtable before its first field's


@cache
def _field_count(table: str) -> int:
    """Return how many fields the table has in the installed schema."""
    builder = flatbuffers.Builder(0)
    getattr(schema, f"{table}Start")(builder)
    return len(builder.current_vtable)


def _has_newer_fields(name: str, table: Any) -> bool:
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    length = table.Get(flatbuffers.number_types.VOffsetTFlags, vtable)
    return any(table.Offset(at) for at in range(2 * (VTABLE_HEAD + _field_count(name)), length, 2))


def has_unknown_quantisation(tensor: Any) -> bool:
    given, kinds = tensor.quantization, schema.QuantizationDetails
    if not given or given.detailsType == kinds.NONE:
        return False
    return given.detailsType != kinds.BlockwiseQuantization or getattr(given.details, "blockShape", None) is not None


def unknown_parts(options: Any, table: Any, tensors: Sequence[Any]) -> Iterator[str]:
    """Describe each option or quantisation that we do not know. The schema read `options` from the file's `table`."""
    if options:
        defaults, name = vars(type(options)()), type(options).__name__.removesuffix("T")
        for field, value in vars(options).items():
            if field not in KNOWN and (value is not None if defaults[field] is None else value != defaults[field]):
                yield f"the option {field}"
        if _has_newer_fields(name, table):
            yield "an option that is newer than the installed LiteRT"
    if any(map(has_unknown_quantisation, tensors)):
        yield "a tensor with a form of quantisation"
