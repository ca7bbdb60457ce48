"""Draw graphs that are rich in what runtimes fuse, fold and reorder."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import Any

import numpy as np

from graph_validate.case.load import load_case
from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.formulas.stand_in import StandIn
from graph_validate.graphs.text import Sketch, Step, graph_operator, stand_in, traced
from graph_validate.layers.dice import Dice
from graph_validate.layers.table import GRAPH, LAYERS, layer_name
from graph_validate.reference.expected import rounded_output
from graph_validate.suite.entry import Entry
from graph_validate.targets.table import TARGETS, layers_of
from graph_validate.verify.judge import judge_each
from graph_validate.verify.passes import pass_data, passes_for

FEWEST, MOST = 2, 6  # of layers
FEWEST_VALUES, MOST_VALUES = 8, 3000  # in a tensor
MOST_ALIKE = 0.8  # of an output's values
SIDES, WIDTHS = (2, 3, 4, 5, 6, 7), (2, 3, 4, 5, 8, 9, 16, 17)
ANY_GRAPH = f"{GRAPH}x=input(8);y=relu(x);output(y)"  # it has the keys that every graph has
ACTIVATIONS = "relu", "relu", "relu6", "sigmoid", "tanh", "hard_swish", "gelu", "abs", "neg"


class _Drawing:
    """A graph that is being drawn. `last` is the tensor that the next layer gets."""

    def __init__(self, dice: Dice) -> None:
        self.dice, self.steps, self.outputs, self._made = dice, list[Step](), list[str](), dict[str, StandIn]()
        sizes = [dice.among((1, 1, 2)), dice.among(SIDES), dice.among(SIDES), dice.among(WIDTHS)]
        if dice.chance(0.4):  # where the sides are equal, no check of a shape stops a rewrite that confuses them
            sizes[1:] = [dice.among(SIDES[1:])] * 3
        self.last = self.source("input", *sizes[-dice.among((2, 3, 4, 4)) :])

    @property
    def shape(self) -> Shape:
        return self.shape_of(self.last)

    def shape_of(self, name: str) -> Shape:
        return tuple(self._made[name].shape)

    def _add(self, letter: str, kind: str, operands: Sequence[str], sizes: Shape, keys: Keys) -> str:
        self.steps.append(step := Step(f"{letter}{len(self.steps)}", kind, tuple(operands), sizes, keys))
        self._made[step.name] = stand_in(step) if kind == "input" else traced(step, self._made, "f32")
        return step.name

    def source(self, kind: str, *sizes: int, **keys: Any) -> str:
        return self._add("x" if kind == "input" else "c", kind, (), sizes, keys)

    def operand(self, *sizes: int) -> str:
        return self.source(self.dice.among(("constant", "constant", "input")), *sizes)

    def number(self, *values: float) -> str:
        return self.source("constant", 1, value=self.dice.among(values))

    def layer(self, kind: str, *operands: str, **keys: Any) -> str:
        self.last = self._add("t", kind, operands or (self.last,), (), keys)
        return self.last

    def reshape(self, *sizes: int) -> None:
        self.last = self._add("t", "reshape", (self.last,), sizes, {})

    def either_way(self, kind: str, one: str, other: str) -> str:
        return self.layer(kind, *self.dice.among(((one, other), (other, one))))

    def order(self) -> list[int]:
        """Draw an order of the axes: often the last two swapped, attention's heads split off, or the channels moved."""
        *first, row, column = axes = list(range(len(self.shape)))
        usual = [*first, column, row], [*first[:-1], row, *first[-1:], column], [0, column, *axes[1:-1]]
        shuffled = sorted(axes, key=lambda _: self.dice.among(range(100)))
        return self.dice.among([each for each in (*usual, shuffled) if each != axes])


def _as_image(graph: _Drawing) -> Shape:
    if len(graph.shape) != 4:
        graph.reshape(*(1, 1, 1, *graph.shape)[-4:])
    return graph.shape


def _window(graph: _Drawing, kinds: Sequence[str] = ("conv", "depthwise", "max_pool", "average_pool")) -> None:
    (_, *sides, channels), x, among = _as_image(graph), graph.last, graph.dice.among
    kind, stride = among(kinds), among((1, 1, 2))
    height, width = (min(among((1, 2, 3, 3)), side) for side in sides)
    keys = {"padding_mode": among(("valid", "same"))} | ({"stride_y": 2, "stride_x": 2} if stride > 1 else {})
    if kind.endswith("pool"):
        graph.layer(kind, pool_height=height, pool_width=width, **keys)
        return
    outputs = among((channels, among(WIDTHS))) if kind == "conv" else channels
    weights = graph.source("constant", outputs if kind == "conv" else 1, height, width, channels)
    if graph.dice.chance(0.6):
        graph.layer(kind, x, weights, graph.source("constant", outputs), **keys)
    else:
        graph.layer(kind, x, weights, no_bias=True, **keys)


def _pad_into_a_window(graph: _Drawing) -> None:
    among = graph.dice.among
    _as_image(graph)
    before, after = ([0, among((0, 1, 2)), among((0, 1)), among((0, 0, 0, 0, 1))] for _ in range(2))
    keys: Any = among(({}, {}, {}, {"pad_value": 0.5}, {"pad_value": -1}, {"pad_mode": "reflect"}))
    graph.layer("pad", pad_before=before, pad_after=after, **keys)
    _window(graph)


def _elementwise(graph: _Drawing) -> None:
    """Add a binary layer whose other operand is a number, a value for each channel or each row, or a whole tensor."""
    x, shape, among = graph.last, graph.shape, graph.dice.among
    sizes = among(((1,), shape[-1:], shape[-1:], (shape[-2], 1), shape))
    graph.either_way(among(("add", "add", "mul", "mul", "sub", "maximum", "minimum")), x, graph.operand(*sizes))


def _activation(graph: _Drawing) -> None:
    if graph.dice.chance(0.15):
        graph.layer("clip", min=graph.dice.among((-1, 0)), max=1)
    else:
        graph.layer(graph.dice.among(ACTIVATIONS))


def _tail(graph: _Drawing) -> None:
    """Add layers that a runtime folds into the weights, the bias or the clamp of the layer before."""
    for _ in range(graph.dice.among((1, 1, 2))):
        graph.dice.among((_elementwise, _elementwise, _activation))(graph)


def _window_and_tail(graph: _Drawing) -> None:
    _window(graph, ("conv", "conv", "depthwise"))
    _tail(graph)


def _dense_and_tail(graph: _Drawing) -> None:
    x, outputs = graph.last, graph.dice.among(WIDTHS)
    if len(graph.shape) == 2 and graph.dice.chance(0.5):
        weights, bias = (graph.source("constant", *sizes) for sizes in ((outputs, graph.shape[1]), (outputs,)))
        graph.layer("fully_connected", x, weights, bias)
    else:
        graph.layer("matmul", x, graph.operand(graph.shape[-1], outputs))
    _tail(graph)


def _transposes_around_a_product(graph: _Drawing) -> None:
    dice, plain = graph.dice, graph.last
    x = graph.layer("transpose", perm=graph.order())
    if dice.chance(0.2):
        x = graph.layer(dice.among(("mul", "div")), x, graph.number(0.25, 2, 3))
    (*batch, rows, columns), width = graph.shape, dice.among(WIDTHS)
    way = dice.among(("left", "right", "both", "both", "with its source"))
    if way == "left":
        graph.layer("matmul", x, graph.operand(*dice.among((batch, ())), columns, width))
    elif way == "right":
        graph.layer("matmul", graph.operand(*dice.among((batch, ())), width, rows), x)
    elif way == "both":
        flips: list[dict[str, bool]] = [{"transpose_input": True}, {"transpose_other": True}]
        if rows == columns:
            flips += [{}] * 4
        graph.layer("matmul", x, x, **dice.among(flips))
    else:
        graph.either_way("matmul", x, plain)
    if dice.chance(0.3):
        graph.layer("transpose", perm=graph.order())


def _along_an_axis(graph: _Drawing) -> None:
    among, x = graph.dice.among, graph.last
    axis, kind = among(range(1, len(graph.shape))), among(("mean", "sum", "reduce_max", "softmax", "slice", "concat"))
    if kind == "softmax":
        graph.layer(kind)
    elif kind == "slice":
        graph.layer(kind, axes=[axis], starts=[among((0, 1))], ends=[graph.shape[axis]], steps=[among((1, 1, 2))])
    elif kind == "concat":
        graph.layer(kind, x, x if graph.dice.chance(0.3) else graph.operand(*graph.shape), axis=axis)
    else:
        graph.layer(kind, axes=[axis], keep_dims=len(graph.shape) == 2 or graph.dice.chance(0.6))


def _between_transposes(graph: _Drawing) -> None:
    """Put a layer between two transposes. A runtime pushes the first through the layer, so that the two may cancel."""
    graph.layer("transpose", perm=(order := graph.order()))
    graph.dice.among((_elementwise, _activation, _along_an_axis, _along_an_axis))(graph)
    is_undone = len(order) == len(graph.shape) and graph.dice.chance(0.6)
    graph.layer("transpose", perm=sorted(range(len(order)), key=order.__getitem__) if is_undone else graph.order())


def _constants_that_fold(graph: _Drawing) -> None:
    x, (rows, columns), among = graph.last, graph.shape[-2:], graph.dice.among
    if graph.dice.chance(0.6):
        parts = graph.source("constant", columns), graph.source("constant", among((1, rows)), 1)
        folded = graph.layer(among(("add", "mul", "sub")), *parts)
    else:
        folded = graph.layer("transpose", graph.source("constant", columns, rows), perm=[1, 0])
    graph.either_way(among(("add", "mul", "sub")), x, folded)


def _what_does_nothing(graph: _Drawing) -> None:
    """Add a neutral layer. A runtime drops it, though it may broadcast, or have its operands the other way round."""
    x, (kind, value) = graph.last, graph.dice.among((("mul", 1), ("add", 0), ("sub", 0)))
    sizes = graph.dice.among(((1,), (1,), graph.shape[-1:], (2, *[1] * min(len(graph.shape), 3))))
    graph.either_way(kind, x, graph.source("constant", *sizes, value=value))


def _branches(graph: _Drawing) -> None:
    """Give a tensor two readers, as in a residual or a gate."""
    x = graph.last
    graph.dice.among((_activation, _activation, _elementwise, _window))(graph)
    graph.either_way(graph.dice.among(("add", "add", "mul", "sub")), x, graph.last)


def _clamps(graph: _Drawing) -> None:
    """Add two clamps. A runtime merges them, though their ranges may not meet."""
    for _ in range(2):
        if graph.dice.chance(0.5):
            graph.layer(graph.dice.among(("relu", "relu6")))
        else:
            graph.either_way(graph.dice.among(("minimum", "maximum")), graph.last, graph.number(-0.5, 0.25, 1, 7))


def _reshapes(graph: _Drawing) -> None:
    *first, rows, columns = shape = graph.shape
    graph.reshape(*graph.dice.among(((math.prod(shape[:-1]), columns), (*first, columns, rows))))
    graph.dice.among((_elementwise, _activation, _along_an_axis, _dense_and_tail))(graph)


def _between_codes(graph: _Drawing) -> None:
    """Put a layer between two qdq pairs. A runtime computes the layer on the codes, or merges the two pairs."""
    among = graph.dice.among
    codes, middle = among((("qasymm8", 128), ("qasymm8_signed", 0)))
    graph.layer("qdq", codes=codes, scale=among((2**-5, 0.02)), offset=middle + among((0, 0, -9)))
    if graph.dice.chance(0.8):
        among((_activation, _elementwise, _window, _along_an_axis))(graph)
    graph.layer("qdq", codes=codes, scale=among((2**-5, 0.02, 0.03)), offset=middle + among((0, 0, -9, 20)))


PATTERNS: tuple[Callable[[_Drawing], None], ...] = (
    *(_pad_into_a_window, _transposes_around_a_product) * 2,
    *(_window_and_tail, _dense_and_tail, _between_transposes, _constants_that_fold, _what_does_nothing),
    *(_branches, _clamps, _reshapes, _between_codes),
)


def _proves_little(sketch: Sketch) -> bool:
    """Whether even right outputs prove little, as behind clamps whose ranges do not meet, or in a few codes."""
    case, operator = load_case(str(sketch), {}), graph_operator(str(sketch))
    data, layer = pass_data(case, passes_for(operator.passes, case)[0], repeat=0), case.params.layer
    right = {name: rounded_output(operator.expected, layer.only(name), data.tensors) for name in layer.outputs}
    if any(np.unique(each, return_counts=True)[1].max() > MOST_ALIKE * each.size for each in right.values()):
        return True
    return any(run.doubt for run in judge_each(operator, case, data, "target", right))


def _attempt(dice: Dice, layers: Collection[str]) -> Sketch | None:
    graph = _Drawing(dice)
    try:
        for _ in range(dice.among((1, 1, 2, 2, 3))):
            dice.among(PATTERNS)(graph)
    except (InputError, ValueError):  # the pattern does not fit this shape
        return None
    made = [step for step in graph.steps if step.operands]
    kinds = {"convert" if step.kind == "qdq" else layer_name(step.kind) for step in made if step.kind != "reshape"}
    sizes = [math.prod(graph.shape_of(step.name)) for step in made]
    if not (FEWEST <= len(made) <= MOST and FEWEST_VALUES <= sizes[-1] <= max(sizes) <= MOST_VALUES):
        return None
    live = {step.name for step in graph.steps if step.kind == "input"}
    for step in made:
        if live.intersection(step.operands):
            live.add(step.name)
    # A tensor that is an output too must be neither fused away nor overwritten.
    inner = [step.name for step in made[:-1] if step.name in live]
    outputs = graph.last, *([dice.among(inner)] if inner and dice.chance(0.3) else [])
    sketch = Sketch(tuple(graph.steps), outputs).pruned()
    return sketch if kinds <= set(layers) and not _proves_little(sketch) else None


def drawn_graph(fixed: Keys, seed: int, index: int) -> Entry:
    """Draw a graph of the layers that the target has. It depends on nothing but these arguments."""
    target = fixed.get("target", "neon")
    layers = layers_of(target) if target in TARGETS else LAYERS
    attempts = (_attempt(Dice(f"graph/{seed}/{index}/{attempt}", {}, False), layers) for attempt in count())
    return Entry("", str(next(filter(None, attempts))), {**fixed, "seed": seed})
