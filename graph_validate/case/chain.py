"""Several layers in a row, as one formula. Each draws its own operands, to suit the output before it."""

from collections.abc import Sequence
from typing import Any

from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case
from graph_validate.core.tensors import TensorSpec
from graph_validate.formulas.declaration import Formula, Operand
from graph_validate.formulas.graph import Line, place
from graph_validate.formulas.stand_in import called
from graph_validate.layers.formulas.applied import applied_layer
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import with_name
from graph_validate.reference.expected import rounded_output
from graph_validate.verify.passes import PassData, pass_data, passes_for


def _drawn(layers: Sequence[tuple[Operator, Keys]], shared: Keys) -> list[PassData]:
    drawn, layout = list[PassData](), layers[0][1].get("layout")
    for number, (operator, keys) in enumerate(layers):
        handed = _handed_on(layers[number - 1][0], drawn[-1], layout) if drawn else {}
        if clashes := [name for name in handed.keys() & keys if name == "input" or keys[name] != handed[name]]:
            raise InputError(
                f"Layer {number + 1} of the stream gets its {clashes[0]} from the one before. Leave it out."
            )
        try:
            case = load_case(operator.name, {**shared, "seed": shared.get("seed", 0) + number, **handed, **keys})
        except InputError as error:
            raise InputError(f"Layer {number + 1} of the stream, {operator.name}: {error}") from None
        drawn.append(pass_data(case, passes_for(operator.passes, case)[0], repeat=0))
    return drawn


def _handed_on(operator: Operator, data: PassData, layout: str | None) -> dict[str, Any]:
    output = data.params.layer.output
    handed = {"type": output.type, "scale": output.scale, "offset": output.offset, "layout": layout}
    handed["input"] = rounded_output(operator.expected, data.params.layer, data.tensors)
    return {name: value for name, value in handed.items() if value is not None}


def _operand(spec: TensorSpec) -> Operand:
    return Operand(" ".join(map(str, spec.shape)), spec.type, like=spec)


def chained_case(layers: Sequence[tuple[Operator, Keys]], keys: Keys) -> Case:
    """Return the case for a chain. Its operands are `input`, and names such as `weights_2` for layer 2.

    `keys` are the keys of the run and of its limits.
    """
    drawn = _drawn(layers, {name: keys[name] for name in ("target", "seed") if name in keys})
    names = [[f"{role}_{number}" for role in data.tensors][1:] for number, data in enumerate(drawn, 1)]
    operands, tensors = {"input": _operand(drawn[0].params.layer.input)}, {"input": drawn[0].tensors["input"]}
    for data, own in zip(drawn, names, strict=True):
        operands |= zip(own, map(_operand, list(data.params.layer.inputs.values())[1:]), strict=True)
        tensors |= zip(own, list(data.tensors.values())[1:], strict=True)

    def stream(**given: Any) -> Any:
        x = given["input"]
        for number, (data, own) in enumerate(zip(drawn, names, strict=True), 1):
            x = called(applied_layer, data.params, x, *map(given.get, own))
            place(x.node, Line(f"layer {number}, {data.params.layer.operator}"))
        return x

    results = {"output": drawn[-1].params.layer.output}
    formula = Formula(stream, "stream", operands, type=drawn[0].params.layer.type, results=results)
    return load_case(with_name(formula, "<python>:stream").name, {**keys, **tensors})
