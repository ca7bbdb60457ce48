"""Express a part of an operator as one of our layers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.case.fit import fitted_to
from graph_validate.case.resolve import resolve
from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.errors import InputError, TooLargeError, UnsupportedError
from graph_validate.core.keys import Keys
from graph_validate.core.tensors import Layer, role_key
from graph_validate.layers.formulas.applied import as_operands
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import find_operator
from graph_validate.model.network import Declared, Node
from graph_validate.model.tensors import (
    CODE_NAMES,
    FLOAT_NAMES,
    UNSCALED,
    DType,
    QuantisedForm,
    Scales,
    Step,
    Tensor,
    is_float,
)
from graph_validate.model.weights import weights_keys
from graph_validate.reference.expected import rounded_output
from graph_validate.targets.base import refuse_if


class MisfitError(UnsupportedError):
    """The layer does not take these sizes: they are past its limits, or else the model is damaged."""


class OtherLengthError(UnsupportedError):
    """An operator whose output length depends on the data, such as NonZero, has another length in the dump."""


class Like(NamedTuple):
    """The type of a step's output."""

    dtype: DType
    quant: Scales | None = None


@dataclass
class Precision:
    """What the user says of how the back end computes. Each key holds for the layers that have it."""

    keys: Keys
    used: set[str] = field(default_factory=set)

    @property
    def float_type(self) -> str:
        return str(self.keys.get("type", "f32"))

    def keys_for(self, operator: Operator, own: Keys) -> Keys:
        floats, keys = own["type"] in FLOATS, dict[str, Any]()
        if self.float_type != "f32":
            keys |= {name: self.float_type for name in ("type", "output-type") if own.get(name) == "f32"}
        plain_conv = floats and "weights-type" not in own and {own.get("stride-x"), own.get("stride-y")} == {1}
        applies = {
            "accumulator": (keys.get("type") or own["type"]) == "f16",
            "ulps": "ulps" in operator.all_keys and operator.name != "convert",
            "tolerance": operator.acl_limits is not None,
            "method": "method" in operator.all_keys
            and self.keys.get("method") in operator.all_keys["method"].kind.options
            and (plain_conv or self.keys["method"] != "winograd"),
        }
        keys |= {name: value for name, value in self.keys.items() if name != "type" and applies.get(name, True)}
        self.used.update(keys)
        return keys


def _scale_keys(role: str, like: "Like | Tensor", layer: str) -> dict[str, Any]:
    if is_float(like.dtype):
        return {}
    quant = like.quant or (UNSCALED if find_operator(layer).selects else None)
    if quant is None:
        raise UnsupportedError(f"Our {layer} takes integers only as codes with a scale.")
    refuse_if(np.ptp(quant.scale) or np.ptp(quant.offset), f"The scales of its {role} differ between channels.")
    scale = float(quant.scale.flat[0])
    refuse_if(not FLOATS["f32"].tiny < scale < np.inf, f"Its {role} has the scale {scale:g}.")
    return {role_key(role, "scale"): scale, role_key(role, "offset"): int(quant.offset.flat[0])}


def type_of(dtype: DType, layer: str) -> str:
    refuse_if(dtype.name not in FLOAT_NAMES | CODE_NAMES, f"Our {layer} takes no {dtype.name} tensors.")
    return (FLOAT_NAMES | CODE_NAMES)[dtype.name]


def _tensor_keys(operator: Operator, operands: dict[str, Tensor], output: Like) -> dict[str, Any]:
    """Return the keys for the types and scales. An operand may be replaced by an equivalent that the layer takes."""
    name, x = operator.name, operands["input"]
    keys: dict[str, Any] = {"type": type_of(x.dtype, name)}
    if "weights-type" in operator.all_keys and not is_float(operands["weights"].dtype):
        keys |= weights_keys(name, operands)
    typed: dict[str, Like | Tensor] = {**operands, "output": output}
    for role, each in typed.items():
        if role == "indices" or (role in ("weights", "bias") and "weights-type" in keys):
            continue
        if each.dtype != x.dtype:
            refuse_if(role_key(role, "type") not in operator.all_keys, f"Its {role} has another type than its input.")
            keys[role_key(role, "type")] = "int32" if each.dtype == np.int32 else type_of(each.dtype, name)
        if keys.get(role_key(role, "type")) != "int32":
            keys |= _scale_keys(role, each, name)
    return keys


def _evaluate(layer: Layer, *arrays: Array) -> Array:
    return rounded_output(find_operator(layer.operator).expected, layer, as_operands(layer, arrays))


@dataclass
class Call:
    """An operator with its inputs, as a lowering gets it. An omitted input is not among the `operands`."""

    node: Node
    operands: Mapping[int, Tensor]
    outputs: Sequence[Declared]
    precision: Precision
    live: bool = True  # it depends on the values of the model's input
    dumped: Callable[[int, Tensor], Tensor] = lambda slot, ours: ours  # gives a dumped output, or else ours
    besides: list[Tensor] = field(default_factory=list)  # other steps by which a runtime may compute it
    refusal: str | None = None  # why no layer stands for it, where its result is exact all the same

    def __getitem__(self, place: int) -> Tensor:
        return self.operands[place]

    def attr(self, name: str, usual: Any = None) -> Any:
        return self.node.attrs.get(name, usual)

    @property
    def like(self) -> Like | None:
        """The type of the operator's first output, if the file gives it."""
        declared = self.outputs[0]
        return None if declared.dtype is None else Like(declared.dtype, declared.quant)

    def step(self, layer: str, x: Tensor, keys: Keys | None = None, like: Like | None = None, **more: Any) -> Tensor:
        """Apply one of our layers to x and `more` operands, by role. Raise UnsupportedError if they do not fit it."""
        operator, asked, like = find_operator(layer), dict(keys or {}), like or Like(x.dtype, x.quant)
        operands: dict[str, Tensor] = {role: each for role, each in {"input": x, **more}.items() if each}
        refuse_if(not all(each.size for each in operands.values()), "One of its tensors is empty.")
        codes = {role: each.codes for role, each in operands.items() if each.codes}
        own = _tensor_keys(operator, operands, like) | asked
        own |= self.precision.keys_for(operator, own)
        try:
            fitted, params = fitted_to(operator, own, {role: each.shape for role, each in operands.items()})
        except TooLargeError as error:  # nothing else may compute it either, so the model's sizes are refused
            raise ValueError(str(error).removesuffix(".")) from None
        except InputError as error:
            raise MisfitError(f"Our {layer} does not take it: {error}") from None
        return Tensor(
            params.layer.output.shape,
            like.dtype,
            partial(_evaluate, params.layer),
            tuple(operands[role] for role in params.layer.inputs),
            like.quant,
            Step(self.node.index, {name: fitted[name] for name in fitted if name not in operands}, params, asked),
            certain=operator.is_exact(params.layer),
            quantised_form=QuantisedForm(self.node.index, layer, codes, asked) if len(codes) == len(operands) else None,
        )


def with_keys(tensor: Tensor, keys: Keys) -> Tensor:
    """Return the same step with more keys, which must change neither its operands nor its output's shape."""
    assert tensor.step is not None
    node, own, params, asked = tensor.step
    operator = find_operator(params.layer.operator)
    params = resolve(operator, {**own, **keys, **dict.fromkeys(params.layer.inputs, "")})
    quantised_form = tensor.quantised_form and tensor.quantised_form._replace(asked={**asked, **keys})
    step, compute = Step(node, {**own, **keys}, params, {**asked, **keys}), partial(_evaluate, params.layer)
    return replace(
        tensor, compute=compute, step=step, quantised_form=quantised_form, certain=operator.is_exact(params.layer)
    )


Lowering: TypeAlias = Callable[[Call], "Tensor | Sequence[Tensor]"]
