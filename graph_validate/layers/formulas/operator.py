"""The Operator of a formula. All of it follows from the declaration and the graph."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import COMMON_KEYS, RUN_FLAGS, TYPE, Key, Keys
from graph_validate.core.limits import MEMORY_FACTOR, check_memory
from graph_validate.core.tensors import MAX_RANK, PLAIN_AXES, SET, Layer, Tensors, TensorSpec, dashed, settings_in
from graph_validate.core.values import TENSOR
from graph_validate.formulas.declaration import Formula, Operand
from graph_validate.formulas.graph import ELEMENTWISE, Node, ordered
from graph_validate.formulas.tracing import traced, with_rounded_keywords
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.applied import mistakes_of_its_layers
from graph_validate.layers.formulas.sizes import SHAPE, draw_sizes, setting_keys, sizes_of_files
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import stale_operand
from graph_validate.layers.roles import ULPS, Role, Stored, placements, range_keys, unusual
from graph_validate.reference.expected import TILE_ELEMENTS, Standard
from graph_validate.reference.formulas.reference import FormulaReference, Known
from graph_validate.reference.formulas.tiles import largest_part
from graph_validate.reference.unary import FUNCTIONS
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.checks import Judgement
from graph_validate.verify.doubts import uniform_input
from graph_validate.verify.formula_passes import formula_passes, with_nan_lines
from graph_validate.verify.mistakes import first_part_reused, reduced_precision
from graph_validate.verify.mutants import mutants
from graph_validate.verify.special_values import special_passes
from graph_validate.verify.trial import Mistake, Trial, Variants

PART_BYTES = 400  # for each value of a tensor that cannot be cut into tiles: it and a few others, with their samples
RESERVED = "actual", "reference", "layer", "type"  # a case has these beside its tensors, sizes and keywords


@lru_cache(maxsize=16)
def _graphs(formula: Formula, settings: tuple[tuple[str, Any], ...], data_type: str) -> Mapping[str, Node]:
    known, operands = dict(settings), []
    for role, each in formula.operands.items():
        attrs = {"name": role, "domain": each.domain(known)}
        operands.append(Node("operand", (), each.sizes(known), each.type or data_type, attrs, None))
    follows = any(each.type is None for each in formula.operands.values())
    keywords = {name: known[name] for name in formula.keywords}
    trace = partial(traced, formula.function, formula.name, operands, formula.outputs, data_type if follows else None)
    return with_rounded_keywords(trace, keywords)


def _graphs_of(formula: Formula, layer: Layer) -> Mapping[str, Node]:
    return _graphs(formula, tuple(layer.settings.items()), layer.type)


def _graph_of(formula: Formula, layer: Layer, tensors: Tensors, standard: Standard) -> Node:
    return _graphs_of(formula, layer)[layer.part or formula.outputs[0]]


def _spec(shape: Shape, data_type: str, like: TensorSpec | None) -> TensorSpec:
    """Return a spec of this shape. A scalar gets one axis, and a shape with too many axes has its first ones joined."""
    shape = (math.prod(shape[: 1 - MAX_RANK]), *shape[1 - MAX_RANK :]) if len(shape) > MAX_RANK else shape or (1,)
    like = like or TensorSpec((), "", data_type)
    return (
        like._replace(type=data_type)
        if like.shape == shape
        else like._replace(shape=shape, axes=PLAIN_AXES[: len(shape)], type=data_type, along=None)
    )


def _infer(formula: Formula, keys: Keys) -> dict[str, TensorSpec]:
    settings = settings_in(keys)
    specs = {
        role: _spec(each.sizes(settings), each.type or keys["type"], each.like)
        for role, each in formula.operands.items()
    }
    for name, node in _graphs(formula, tuple(settings.items()), keys["type"]).items():
        if not node.size:
            raise InputError(f"The {name} of {formula.name} is empty: it has shape {node.shape}.")
        check_memory(
            largest_part(node, node.rank - 1, TILE_ELEMENTS).size * PART_BYTES // MEMORY_FACTOR if node.rank else 0
        )
        specs[name] = _spec(node.shape, node.type, formula.results.get(name))
    return specs


def _outside(operand: Operand, keys: Keys, values: Array) -> str | None:
    """Describe integers outside the operand's domain, if there are any. A kernel may use them as indices."""
    low, high = operand.domain(settings_in(keys))
    if values.dtype.kind in "iu" and (low, high) != (None, None) and (values.clip(low, high) != values).any():
        return f"holds {values.min()} to {values.max()}, but the formula declares {low} to {high} for it."
    return None


def _role(formula: Formula, name: str) -> Role:
    key, sizes = dashed(name).strip("-"), formula.operands[name].shape
    if key in COMMON_KEYS or key in RUN_FLAGS:
        key += "-file"
    axes = PLAIN_AXES[: len(sizes.split())]
    return Role(
        name=name,
        keys=(Key(key, None, TENSOR, f'The operand {name}, of shape "{sizes}"'), *range_keys(key, f"value of {name}")),
        readings=lambda shape, keys: ({SHAPE + name: tuple(each.values())} for each in placements(shape, axes)),
        stored=lambda spec, keys: Stored(
            spec.axes, spec.shape, problem=partial(_outside, formula.operands[name], keys)
        ),
        needs=lambda keys: f'the shape "{sizes}"',
    )


def _keyword_wrong(formula: Formula, trial: Trial) -> Variants:
    """Try other values of each keyword. It often goes into a mask or a table, which is a constant in the graph."""
    shapes = [node.shape for node in _graphs_of(formula, trial.layer).values()]
    for name, usual in formula.keywords.items():
        value = trial.layer.settings[name]
        near = [not value] if isinstance(value, bool) else [value + 1, value - 1] if isinstance(value, int) else []
        for other in dict.fromkeys(each for each in (*near, usual) if each != value and name not in formula.sizes):
            changed = trial.with_attrs({SET + name: other})
            with suppress(InputError):
                if [node.shape for node in _graphs_of(formula, changed.layer).values()] == shapes:
                    yield f"{name} is taken to be {other}, not {value}", changed


def _ends(formula: Formula, layer: Layer) -> tuple[float, float] | None:
    node = _graphs_of(formula, layer)[layer.part or formula.outputs[0]]
    while node.primitive in ("reshape", "transpose", "convert"):
        node = node.inputs[0]
    return FUNCTIONS[node.primitive].ends if node.primitive in FUNCTIONS else None


def _is_of_one_value(formula: Formula, layer: Layer) -> bool:
    steps = ordered([_graphs_of(formula, layer)[layer.part or formula.outputs[0]]])
    in_place = (*ELEMENTWISE, "operand", "reshape")
    is_plain = all(node.primitive in in_place or (node.primitive == "constant" and node.size == 1) for node in steps)
    return is_plain and len(layer.inputs) == 1 and layer.input.size == layer.output.size


def _weakness(run: Judgement) -> str | None:
    specs = {role: spec for role, spec in run.data.params.layer.inputs.items() if not spec.constant}
    role = max(specs, key=lambda role: specs[role].size, default=None)
    return role and uniform_input(specs[role], run.data.tensors[role])


def _outline(formula: Formula, keys: Keys) -> Iterator[str]:
    usual = {SET + name: default for name, default in formula.keywords.items() if name not in formula.sizes}
    yield from (
        f"{name.removeprefix(SET)} {value}"
        for name, value in keys.items()
        if name.startswith(SET) and value != usual.get(name)
    )
    yield from unusual(keys, ULPS)


def formula_operator(formula: Formula, name: str, known: Known | None = None) -> Operator:
    """Build the formula's Operator. `name` is what a command calls it, and `known` goes to its FormulaReference."""
    if taken := set(RESERVED).intersection((*formula.operands, *formula.outputs, *formula.sizes, *formula.keywords)):
        raise InputError(f"{formula.name} uses the name {min(taken)}, which a case has for itself. Choose another.")
    roles = tuple(_role(formula, role) for role in formula.operands)
    if len({role.file_key for role in roles}) < len(roles):
        raise InputError(f"Two operands of {formula.name} differ only in case, so they would have the same flag.")
    fixed = [each.type for each in formula.operands.values()]
    types = FLOAT_TYPES if None in fixed else (formula.type or next((each for each in fixed if each in FLOATS), "f32"),)
    graphs, reference = partial(_graphs_of, formula), FormulaReference(partial(_graph_of, formula), known=known or {})
    keys = tuple(setting_keys(formula))

    def draw(dice: Dice) -> None:
        dice.pick_type(types)
        draw_sizes(formula, dice)

    def terms(layer: Layer) -> int:
        return max(node.terms for node in ordered(graphs(layer).values()))

    passes = formula_passes(graphs, {role.name: role.file_key for role in roles}, types)
    bounded = [role for role, each in formula.operands.items() if (each.low, each.high) != (None, None)]
    settings = ", ".join(f"{key.name.removeprefix(SET)}={key.default}" for key in keys)
    return Operator(
        name=name,
        title=formula.name,
        files=formula.files,
        onnx_file=formula.onnx_file,
        summary=f"Validate {formula.name}.",
        definition=f"--set takes these, here with their defaults: {settings}." if keys else "",
        roles=roles,
        outputs=formula.outputs,
        keys=(TYPE._replace(default=types[0]), *keys, ULPS),
        derive=partial(sizes_of_files, formula),
        infer=partial(_infer, formula),
        outline=partial(_outline, formula),
        graphs=graphs,
        expected=reference,
        passes=(*passes, *special_passes(passes, terms, bounded, partial(with_nan_lines, graphs))),
        terms=terms,
        cost=lambda layer: sum(node.size * node.terms for node in ordered(graphs(layer).values())),
        ends=partial(_ends, formula),
        of_one_value=partial(_is_of_one_value, formula),
        weakness=_weakness,
        lost_at=lambda run: reference.where_lost(run.data.params.layer, run.data.tensors, run.standard),
        mistakes=(
            Mistake("parameter-ignored", lambda layer: True, partial(_keyword_wrong, formula)),
            *(reduced_precision, *mutants(reference), first_part_reused, stale_operand),
        ),
        more_mistakes=lambda trial: mistakes_of_its_layers(reference, reference.graph(*trial[:2], trial.standard)),
        hints=approximate_hints,
        draw=draw,
        usual_outputs=8,
        simplest={SET + size: 1 for size in formula.sizes},
    )
