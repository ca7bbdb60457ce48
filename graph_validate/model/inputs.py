"""The model's inputs: from the user's files, or seeded."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import InputError, did_you_mean
from graph_validate.core.keys import SIZE
from graph_validate.core.limits import MAX_ELEMENTS
from graph_validate.core.values import whole_list
from graph_validate.files.formats import archive_names
from graph_validate.files.locate import absolute_spec, split_spec
from graph_validate.model.network import Declared, Network
from graph_validate.model.tensors import DType, Tensor, is_float, known, squeezed
from graph_validate.model.values import misshapen, read_tensor, shape_in

SIZES = whole_list(SIZE, 16)
MASKED_SHARE = 0.25  # the share of a generated mask's last axis that is off, as padding would be


class Given(NamedTuple):
    """What --input and --input-shape say, by the key of an input."""

    files: Mapping[str, str]
    shapes: Mapping[str, Shape]


def _named(network: Network, flag: str, text: str) -> tuple[str | None, str]:
    """Split [NAME=]VALUE into the input's key, or None, and the value. Both a name and a path may hold `=`."""
    names = dict(zip(network.names(network.inputs), network.inputs, strict=True))
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return names[name], text[len(name) + 1 :]
    if "=" in text and not os.path.exists(split_spec(absolute_spec(text, None))[0]):
        name = text.partition("=")[0]
        raise InputError(
            f"{flag}: the model has no input {name!r}, only {', '.join(names)}.{did_you_mean(name, names)}"
        )
    return None, text


def _files(network: Network, text: str) -> Iterator[tuple[str, str]]:
    key, spec = _named(network, "--input", text)
    path, member = split_spec(spec := absolute_spec(spec, None))
    members = (archive_names(path) if member is None else None) or ()
    keys = {network.tensors[each].name: each for each in ([key] if key else network.inputs)}
    if not keys.keys() & members:
        yield key or network.inputs[0], spec
    elif key is None and (others := [name for name in members if name not in keys]):
        known_names = {declared.name for declared in network.tensors.values()}
        if stray := next((name for name in others if name not in known_names), None):
            raise InputError(f"{path} holds {stray!r}, which is no input of the model.{did_you_mean(stray, keys)}")
    yield from ((keys[name], f"{path}:{name}") for name in members if name in keys)


def _shape(network: Network, text: str) -> tuple[str, Shape]:
    key, sizes = _named(network, "--input-shape", text)
    try:
        return key or network.inputs[0], SIZES.parse(sizes)
    except ValueError as error:
        raise InputError(f"--input-shape {error}") from None


def parse_given(network: Network, files: Sequence[str], shapes: Sequence[str]) -> Given:
    if (files or shapes) and not network.inputs:
        raise InputError(f"{network.path} has no input, so --input and --input-shape would be ignored.")
    specs, sizes = (
        {pair for text in files for pair in _files(network, text)},
        {_shape(network, text) for text in shapes},
    )
    for flag, keys in (("--input", [key for key, _ in specs]), ("--input-shape", [key for key, _ in sizes])):
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"{flag} is given twice for {network.names(twice)[0]!r}. Name each input: {flag} NAME=...")
    return Given(dict(specs), dict(sizes))


def _shown(declared: Declared) -> str:
    return f"({', '.join(str(size or '?') for size in declared.shape or ())})"


def _conformed(declared: Declared, found: Shape, label: str) -> Shape:
    """Return the found shape with the input's rank. A file may lack axes of length 1, or have extra ones."""
    if declared.shape is None:
        return found
    extra = len(found) - len(declared.shape)
    lined_up = (1,) * -extra + found[extra if extra > 0 and set(found[:extra]) == {1} else 0 :]
    if len(lined_up) == len(declared.shape):
        pairs = zip(lined_up, declared.shape, strict=True)
        if all(isinstance(wanted, str) or wanted == size for size, wanted in pairs):
            return lined_up
    if declared.fixed_shape is not None and squeezed(found) == squeezed(declared.fixed_shape):
        return declared.fixed_shape
    raise misshapen(label, found, declared.fixed_shape or _shown(declared), declared.name)


def _shapes(network: Network, given: Given) -> dict[str, Shape]:
    shapes = {key: _conformed(network.tensors[key], sizes, "--input-shape") for key, sizes in given.shapes.items()}
    for key, spec in given.files.items():
        if key not in shapes and network.tensors[key].dtype is not None and (found := shape_in(spec)) is not None:
            shapes[key] = _conformed(network.tensors[key], found, spec)
    # Inputs that name the same size share it.
    named = {
        name: size
        for key, shape in shapes.items()
        for name, size in zip(network.tensors[key].shape or (), shape, strict=False)
        if isinstance(name, str) and name
    }
    unknown: dict[str, str] = {}
    for key in (key for key in network.inputs if key not in shapes and network.tensors[key].dtype is not None):
        declared = network.tensors[key]
        sizes = [
            named.get(size, 1 if axis == 0 else 0) if isinstance(size, str) else size
            for axis, size in enumerate(declared.shape or ())
        ]
        shapes[key] = tuple(sizes) if declared.fixed_shape is None else declared.fixed_shape
        if declared.fixed_shape is None and (declared.shape is None or 0 in sizes):
            example = ",".join(str(size or "N") for size in sizes) or "N,N"
            unknown[f"{declared.name!r} {_shown(declared)}"] = f"--input-shape {declared.name}={example}"
    if unknown:
        subject = "These inputs have" if len(unknown) > 1 else "This input has"
        raise InputError(
            f"{subject} sizes that the model leaves open: {', '.join(unknown)}. "
            f"Give them with {' '.join(unknown.values())}, or give files with --input."
        )
    return shapes


def seeded(dtype: DType, shape: Shape, rng: np.random.Generator) -> Array:
    if is_float(dtype):
        return rng.standard_normal(shape).astype(dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.integers(2, size=shape) if dtype.kind == "b" else np.ones(shape)).astype(dtype)


def _seeded_input(network: Network, key: str, shape: Shape, rng: np.random.Generator) -> Array:
    """Draw an input's values. Integers are mostly indices or masks, which cannot hold just any value."""
    declared = network.tensors[key]
    assert declared.dtype is not None
    if np.prod(shape, dtype=float) > MAX_ELEMENTS:
        raise InputError(f"The input {declared.name!r} has shape {shape}; the limit is {MAX_ELEMENTS:,} values.")
    if declared.dtype.kind in "iub" and not declared.quant:
        tables = [
            network.tensors[node.inputs[1 - node.inputs.index(key)]]
            for node in network.nodes
            if node.kind.lower() in ("gather", "embedding_lookup") and key in node.inputs[:2]
        ]
        if lengths := [table.fixed_shape[0] for table in tables if table.load and table.fixed_shape]:
            return np.asarray(rng.integers(min(lengths), size=shape)).astype(declared.dtype)
        if "mask" in declared.name.lower() and shape:
            kept = np.arange(shape[-1]) < shape[-1] * (1 - MASKED_SHARE)
            return np.broadcast_to(kept, shape).astype(declared.dtype)
    return seeded(declared.dtype, shape, rng)


def input_tensors(network: Network, given: Given, float_type: str, seed: int | None) -> dict[str, Tensor]:
    """Return the inputs by key, except any that is no tensor of numbers. With no seed, return only those in files."""
    wanted = [key for key in network.inputs if seed is not None or key in given.files]
    shapes, rng, tensors = _shapes(replace(network, inputs=wanted), given), np.random.default_rng(seed), {}
    for key in wanted:
        name, dtype, _, quant, *_ = network.tensors[key]
        if dtype is not None and key in given.files:
            tensors[key] = read_tensor(given.files[key], name, shapes[key], dtype, quant, float_type)
        elif dtype is not None:
            tensors[key] = known(_seeded_input(network, key, shapes[key], rng), quant=quant)
    return tensors
