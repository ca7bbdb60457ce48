"""Archives and folders, whose tensors go by the model's own names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graph_validate.core.errors import InputError
from graph_validate.files.formats import archive_names, is_debug_log, read_head, reading
from graph_validate.files.libraries import is_tensor_proto, tensor_proto_name
from graph_validate.files.locate import split_spec
from graph_validate.files.owned import MANIFEST
from graph_validate.model.dumps.armnn import read_logs
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.network import Network

_TEST_DATA = re.compile(r"(input|output)_(\d{1,9})")  # ONNX's test files are numbered like the inputs and outputs
# ONNX Runtime's quantiser adds this to the name of a tensor, for what the next operators read in its place. The
# plain name then holds what no operator reads, and may lack a relu that the codes' range stands in for.
DEQUANTISED = "_DequantizeLinear_Output"


class _Stored(NamedTuple):
    spec: str
    names: tuple[str, ...]  # the names that it may go by, the surest first


def _sanitised(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name).lstrip("_")


def _is_no_dump(folder: str) -> bool:
    """Return whether the folder is hidden, or holds the cases that --save or --export wrote."""
    return os.path.basename(folder).startswith((".", "__MACOSX")) or os.path.exists(os.path.join(folder, MANIFEST))


def _files_under(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise error

    found = []
    with reading(folder):
        for root, folders, names in os.walk(folder, onerror=refuse):
            folders[:] = sorted(name for name in folders if not _is_no_dump(os.path.join(root, name)))
            found += [os.path.join(root, name) for name in sorted(names) if not name.startswith(".")]
    return [path for path in found if os.path.isfile(path)]


def _stored_in(network: Network, path: str, relative: str) -> list[_Stored]:
    stem = os.path.splitext(relative)[0]
    names = relative, stem, os.path.basename(stem)
    if not os.path.getsize(path):
        return [_Stored(path, names)]  # an empty file is an error only if it has a tensor's name
    members = archive_names(path)
    if members is not None:
        file_names = names if len(members) == 1 else ()
        return [_Stored(f"{path}:{name}", (name, *file_names)) for name in members]
    if not path.endswith(".pb") or not is_tensor_proto(path, read_head(path)):
        return [_Stored(path, names)]
    place, by_place = _TEST_DATA.fullmatch(names[2]), tuple[str, ...]()
    if place:
        keys = network.inputs if place[1] == "input" else network.outputs
        by_place = network.names(keys[int(place[2]) :][:1])
    return [_Stored(path, (tensor_proto_name(path), *by_place, *names))]


def _matched(network: Network, label: str, held: Sequence[_Stored]) -> Dump:
    exact, plain = defaultdict(list), defaultdict(list)
    for key, declared in network.tensors.items():
        exact[declared.name].append(key)
        plain[_sanitised(declared.name)].append(key)
    specs: dict[str, str] = {}

    def claims(each: _Stored, loosely: bool) -> bool:
        for name in filter(None, each.names):
            keys = (
                [key for key in plain.get(_sanitised(name), ()) if key not in sure] if loosely else exact.get(name, [])
            )
            keys = keys or ([name] if name in network.tensors else [])
            if len(keys) > 1 and loosely and len({network.tensors[key].name for key in keys}) > 1:
                one, other, *_ = network.names(keys)
                raise InputError(
                    f"{each.spec} may be the tensor {one!r} or {other!r}. An .npz file can keep both names."
                )
            if len(keys) == 1:
                if specs.setdefault(keys[0], each.spec) != each.spec:
                    both = f"{specs[keys[0]]} and {each.spec}"
                    raise InputError(f"{both} are both the tensor {network.names(keys)[0]!r}. Keep one in the dump.")
                return True
        return False

    left = [each for each in held if not claims(each, loosely=False)]
    sure = set(specs)
    strays = {each.names[0] or each.spec: each.spec for each in left if not claims(each, loosely=True)}
    for name in [name for name in strays if name.endswith(DEQUANTISED)]:
        if (key := name.removesuffix(DEQUANTISED)) in network.live:
            specs[key] = strays.pop(name)
    return Dump(label, specs, list(strays))


def read_dumps(network: Network, path: str) -> tuple[list[Dump], list[str]]:
    """Return a dump for each inference that the path holds, and the files that the dumps are in."""
    is_folder = os.path.isdir(path)
    files = _files_under(path) if is_folder else [path]
    own = {os.path.realpath(each) for each in (network.path, *network.files)}
    files = [each for each in files if not is_folder or os.path.realpath(each) not in own]
    dumps = list(_dumps_in(network, path, files, is_folder))
    specs = (spec for dump in dumps for spec in (*dump.specs.values(), *dump.unactivated.values()))
    return dumps, list({split_spec(spec)[0] for spec in specs}) if is_folder else files


def _dumps_in(network: Network, path: str, files: Sequence[str], is_folder: bool) -> Iterator[Dump]:
    filled = [each for each in files if not is_folder or os.path.getsize(each)]
    if logs := [each for each in filled if is_debug_log(each, read_head(each))]:
        yield from read_logs(network, path, logs)
        return
    sets = defaultdict(list)
    for each in files:
        first = os.path.relpath(each, path).partition(os.sep)[0]
        sets[os.path.join(path, first) if first.startswith("test_data_set_") else path].append(each)
    for folder in sorted(sets.keys() - {path}, key=lambda name: (len(name), name)) or [path]:
        start = folder if is_folder else os.path.dirname(path)
        held = [one for each in sets[folder] for one in _stored_in(network, each, os.path.relpath(each, start))]
        yield _matched(network, folder, held)
