"""A kernel that needs no adapter: the items of kernel-args, and what each passes."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.limits import MAX_MEMORY_BYTES
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.devices.launch import as_bytes
from graph_validate.devices.opencl.driver import Local
from graph_validate.targets.layer_struct import ROLES, filters_of
from graph_validate.targets.table import KernelForm, kernel_form
from graph_validate.targets.user.described import ARRAYS
from graph_validate.targets.user.numbers import Numbers, split_items
from graph_validate.targets.user.orders import Order
from graph_validate.targets.user.status import RESULT_PREFIXES, Status
from graph_validate.targets.user.values import Memory, Size, typed
from graph_validate.targets.user.view_numbers import Place, ViewNumbers
from graph_validate.targets.user.views import START

PREFIXES = "scratch", "size", "float"
# The prefixes that give a type to a struct's member, or to an argument whose type no file declares.
TYPED = {
    "int": "i4",
    "half": "f2",
    "double": "f8",
    **{f"{u}int{8 * size}": f"{u or 'i'}{size}" for u in ("", "u") for size in (1, 2, 4, 8)},
}
WITH_NULL_WEIGHTS = "space-to-depth", "debug"  # their usual signature is that of a convolution
WIDEST_VECTOR = 64  # in bytes: a float16 of OpenCL
_SPACE_BETWEEN_ITEMS = re.compile(r"(?<=[\w)\]}])\s+(?=[\w({]|-[\w(])")


class Item(NamedTuple):
    text: str
    make: Callable[[Any], Any]  # makes the item's value, given a Device


def usual_items(layer: Layer, form: KernelForm) -> tuple[str, ...]:
    """Return the items of a kernel that has no kernel-args."""
    if not form.takes_layer:
        return tuple(layer.specs)
    if layer.formula:
        return *layer.specs, *(name for name, value in layer.settings.items() if isinstance(value, int | float))
    has_scales = layer.operator in WITH_NULL_WEIGHTS or filters_of(layer)
    return "layer", *(("input", "weights", "bias", "weights_scale") if has_scales else layer.roles), "output"


class Items:
    """The parsed items of kernel-args. The constructor raises InputError if they are wrong."""

    def __init__(self, params: ExampleParams) -> None:
        self._layer, self._numbers, self._form = params.layer, ViewNumbers(params), kernel_form(params.run)
        self._params = params
        self._orders: dict[str, dict[str, Order]] = {}  # the orders in which each tensor is passed, by their text
        self._homes: dict[str, str] = {}  # for each output that is computed in place, the operand whose buffer it uses
        self._buffers: dict[tuple[str, str], Memory] = {}  # this run's buffers, by role and order
        text = params.run.kernel_args or ""
        try:
            words = list(split_items(text if "," in text else _SPACE_BETWEEN_ITEMS.sub(",", text))) if text else []
        except ValueError as error:
            raise InputError(f"kernel-args is {excerpt(text)}, but {error}") from None
        on_result = [word for word in words if word.startswith(RESULT_PREFIXES) and not self._form.is_launched]
        constants = [word for word in words if word.startswith("const:") and "const" in self._form.own_items]
        words = [word for word in words if word not in (*on_result, *constants)]
        self.constants = dict(map(self._constant, constants))
        if len(self.constants) < len(constants):
            raise InputError(f"kernel-args sets a constant twice: {', '.join(constants)}.")
        self.is_usual, self.status = not words, Status.of(on_result)
        self.items = list(map(self._item, words or usual_items(params.layer, self._form)))
        for name in params.layer.outputs:
            if (count := len(self._orders.get(name, ()))) != 1:
                wrong = f"in one order, not {count}" if count else "once, not 0 times"
                raise InputError(f"kernel-args must pass {name} {wrong}: {excerpt(text, 200)}.")
        try:
            for name, home in self._homes.items():
                self._check_in_place(name, home)
            self._multiples = self._gaps_allowed()
        except ValueError as error:
            raise InputError(f"kernel-args is {excerpt(text, 200)}, but {error}") from None

    @property
    def roles(self) -> set[str]:
        """The roles of the tensors that are passed."""
        return set(self._orders)

    def _order(self, role: str) -> tuple[str, Order]:
        """Return the text and the Order of a tensor that must be passed in exactly one order."""
        if len(orders := self._orders.get(role, {})) != 1:
            raise ValueError(f"{role} is passed in several orders." if orders else f"it does not pass {role}.")
        return next(iter(orders.items()))

    def _check_in_place(self, name: str, home: str) -> None:
        self._orders.setdefault(home, {"": Order(self._layer.spec(home), "")})
        if list(self._homes.values()).count(home) > 1:
            raise ValueError(f"two outputs cannot both lie in {home}.")
        (shape, size), (room, unit) = (
            (self._order(each)[1].shape, self._layer.spec(each).dtype.itemsize) for each in (name, home)
        )
        if (needed := math.prod(shape) * size) > (there := math.prod(room) * unit):
            raise ValueError(f"{name} takes {needed:,} bytes, and {home} has only {there:,}.")
        if (shape, size) != (room, unit) and any(place.role in (name, home) for place in self._numbers.named):
            raise ValueError(f"{name} and {home} differ in shape or type, so they cannot share their strides.")

    def _gaps_allowed(self) -> dict[str, dict[int, int]]:
        """Return, by role and by axis of its buffer, the count of elements that a gap must be a multiple of."""
        allowed: dict[str, dict[int, int]] = {}
        for (role, own, in_bytes), multiple in self._numbers.named.items():
            order, spec = self._order(role)[1], self._layer.spec(role)
            axis, size = START if own is None else order.axis_of(own), spec.dtype.itemsize
            if axis == len(order.shape) - 1 and spec.block_bytes > 1:
                raise ValueError(f"the blocks in a row of {role} lie one after another. Pass {spec.block_bytes}.")
            if in_bytes:  # such a kernel may cast its pointers to vectors, so keep the alignment of the dense rows
                line = math.prod(order.shape[-1:] if own is None else order.shape[axis + 1 :]) // order.packing
                multiple = math.lcm(multiple, math.gcd(line * size, WIDEST_VECTOR), size) // size
            multiples = allowed.setdefault(self._homes.get(role, role), {})
            multiples[axis] = math.lcm(multiples.get(axis, 1), multiple)
        return allowed

    def values(self, device: Any) -> list[Any]:
        """Return the items' values for one run."""
        self._buffers, self._numbers.look_up = {}, partial(self._look_up, device)
        return [item.make(device) for item in self.items]

    def _look_up(self, device: Any, place: Place) -> int:
        text, order = self._order(place.role)
        memory = self._buffer(device, place.role, text)
        size = memory.start_bytes if place.axis is None else memory.stride_bytes[order.axis_of(place.axis)]
        return size if place.in_bytes else size * order.packing // memory.dtype.itemsize

    def _buffer(self, device: Any, role: str, text: str) -> Memory:
        if role in self._homes:
            return self._buffer(device, self._homes[role], self._order(self._homes[role])[0])
        if (role, text) not in self._buffers:
            order, strided = self._orders[role][text], dict(self._multiples.get(role, {}))
            gaps = {"start": strided.pop(START, 0), "strided": strided}
            if role in self._layer.inputs:
                memory = device.buffer(order.arranged(device.tensors[role]), role, role in self._homes.values(), **gaps)
            else:
                memory = device.output(order.shape, name=role, **gaps)
            self._buffers[role, text] = memory
        return self._buffers[role, text]

    def _constant(self, text: str) -> tuple[str, int | float]:
        name, _, expression = map(str.strip, text.removeprefix("const:").partition("="))
        try:
            if not name or not expression:
                raise ValueError("a constant is written const:NAME=EXPR, with its name or its id.")
            prefix, _, expression = expression.rpartition(":")
            if prefix not in ("", "float"):
                raise ValueError("a constant has its type from the shader, so float: is its only prefix.")
            return name, Numbers(self._params).value(expression, bool(prefix))
        except ValueError as error:
            raise InputError(f"kernel-args has the item {excerpt(text)}, but {error}") from None

    def _item(self, text: str) -> Item:
        try:
            if text[:1] + text[-1:] == "{}":
                members = list(map(self._item, split_items(text[1:-1])))
                return Item(text, lambda device: tuple(each.make(device) for each in members))
            return Item(text, self._maker(text))
        except InputError:
            raise
        except ValueError as error:
            of_layers = () if self._layer.formula else ("layer", *ARRAYS)
            items = *self._layer.roles, *self._layer.outputs, "ROLE@ORDER", "output=ROLE", *of_layers, "null"
            prefixes = [
                f"{each}:{'NAME=EXPR' if each == 'const' else 'EXPR'}" for each in (*PREFIXES, *self._form.own_items)
            ]
            choices = f" The items are {', '.join((*items, *prefixes))}, EXPR and {{ITEM,...}}."
            more = f"{choices} An EXPR may use {self._numbers.choices}." if "@" not in text else ""
            raise InputError(f"kernel-args has the item {excerpt(text)}, but {error}{more}") from None

    def _maker(self, text: str) -> Callable[[Any], Any]:
        name, has_order, order = text.partition("@")
        output, is_in_place, home = map(str.strip, name.partition("="))
        if is_in_place:
            if output not in self._layer.outputs or home not in self._layer.inputs:
                outputs, operands = (" or ".join(each) for each in (self._layer.outputs, self._layer.inputs))
                raise ValueError(f"only {outputs} can be computed in place, in the buffer of {operands}.")
            if self._homes.setdefault(output, home) != home:
                raise ValueError(f"{output} already lies in {self._homes[output]}.")
            if has_order:
                self._tensor(home, order or "@")
            name = output
        if name in self._layer.specs or (name in ROLES and not self._layer.formula):
            return self._tensor(name, order if order or not has_order else "@")
        if has_order:
            raise ValueError(f"only a tensor has an order: {', '.join(self._layer.specs)}.")
        if text in ("null", "NULL", "nullptr"):
            return lambda device: None
        if text == "layer" and not self._layer.formula:
            return lambda device: device.layer
        if (name := text.replace("-", "_")) in ARRAYS and not self._layer.formula:
            return lambda device: device.buffer(getattr(device, name), name.replace("_", "-"))
        prefix, _, expression = text.rpartition(":")
        if prefix and prefix not in {*PREFIXES, *TYPED, *self._form.own_items} - {"const"}:
            raise ValueError(f"{prefix}: is no prefix for this kind of kernel.")
        mentions, make = self._numbers.mentions, self._number(prefix, expression)
        if self._numbers.mentions == mentions:
            return make
        return lambda device: self._number(prefix, expression)(device)  # a stride or a start changes from run to run

    def _number(self, prefix: str, expression: str) -> Callable[[Any], Any]:
        real = prefix in ("float", "half", "double")
        value = self._numbers.value(expression, real, listed=not prefix)
        if isinstance(value, float) and prefix and not real:
            raise ValueError("that is no whole number.")
        if prefix in TYPED:
            number = typed(
                value if real else value % 256 ** int(TYPED[prefix][1]), TYPED[prefix].replace("i", "u")
            ).view(TYPED[prefix])
            return lambda device: number
        if real or not prefix:
            return lambda device: float(value) if real else value
        if prefix in ("scratch", "local") and not 0 <= value <= MAX_MEMORY_BYTES:
            raise ValueError(f"that is {excerpt(value)} bytes; it must be from 0 to {MAX_MEMORY_BYTES:,}.")
        if prefix == "scratch":
            return lambda device: device.scratch(value)
        return lambda device: (Local if prefix == "local" else Size)(value)

    def _tensor(self, role: str, text: str) -> Callable[[Any], Any]:
        layer = self._layer
        if role not in layer.specs:
            if role not in layer.roles and not (layer.operator in WITH_NULL_WEIGHTS and role in ("weights", "bias")):
                raise ValueError(f"{layer.operator} has no {role}.")
            return lambda device: None
        self._orders.setdefault(role, {})[text.lower()] = Order(layer.spec(role), text)
        return lambda device: self._buffer(device, role, text.lower())

    def read_outputs(self, device: Any) -> Tensors:
        outputs = {}
        for name, spec in self._layer.outputs.items():
            text, order = self._order(name)
            stored = as_bytes(self._buffer(device, name, text).read())  # in place, the buffer may be longer
            outputs[name] = order.restored(stored[: math.prod(order.shape) * spec.dtype.itemsize].view(spec.dtype))
        return outputs
