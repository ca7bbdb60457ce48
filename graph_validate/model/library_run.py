"""Our side of a model that runs in its own library, for `dump` and --whole."""

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from graph_validate.case.resolve import resolve
from graph_validate.core.errors import InputError
from graph_validate.core.keys import KERNEL_KEYS, names
from graph_validate.devices.scratch import temporary_folder
from graph_validate.files.write import atomic_file
from graph_validate.layers.table import find_operator
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.network import Network, Node
from graph_validate.model.tensors import Tensor
from graph_validate.model.unfolding import control_of, holds_others, unfolded
from graph_validate.report.preparing import now
from graph_validate.targets.hosted import HostedBackend

LIBRARIES = {"tflite": "litert", "onnx": "onnxruntime"}


class LibraryRun:
    def __init__(self, network: Network, host: HostedBackend, inputs: Mapping[str, Tensor]) -> None:
        self.network, self.host, self._feeds = network, host, {key: each.value for key, each in inputs.items()}
        if holds_others(network):  # the library's own values decide the branches and turns
            with self.dumped() as dump:
                self.network = unfolded(network, inputs, specs=dump.specs)

    @property
    def nodes(self) -> list[Node]:
        """The operators whose outputs depend on the model's inputs, and can be exposed."""
        network = self.network
        return [node for node in network.exposable or network.nodes if network.live.intersection(node.outputs)]

    def _keys(self, hidden: Collection[str] = ()) -> list[str]:
        made = (key for node in self.nodes for key in node.outputs if key and not self.network.tensors[key].foreign)
        return list(dict.fromkeys((*self._feeds, *self.network.outputs, *(key for key in made if key not in hidden))))

    def _save(self, named: Mapping[str, str], path: str) -> list[str]:
        now("running the model in its library")
        has_inner = any(self.network.tensors[key].is_inner for key in named)
        model = control_of(self.network).with_inner_tensors(self.network) if has_inner else None
        saved: list[str] = self.host.set_up("dump", self._feeds, named, path, model)
        return saved

    @contextmanager
    def dumped(self, hidden: Collection[str] = ()) -> Iterator[Dump]:
        """Run the model and yield its dump. The library is free to fuse the `hidden` tensors away."""
        with temporary_folder() as folder:
            named = {key: str(place) for place, key in enumerate(self._keys(hidden))}
            saved = self._save(named, path := os.path.join(folder, "run.npz"))
            yield Dump("the library's run", {key: f"{path}:{named[key]}" for key in saved}, of_library=True)

    def save(self, path: str) -> int:
        """Save a run's tensors, and return their count. A tensor that shares its name is saved under its key."""
        tensors = self.network.tensors
        uses = Counter(each.name for each in tensors.values())
        named = {key: key if uses[tensors[key].name] > 1 else tensors[key].name or key for key in self._keys()}
        with temporary_folder() as folder:
            saved = self._save(named, written := os.path.join(folder, "run.npz"))
            with open(written, "rb") as source, atomic_file(path) as file:
                shutil.copyfileobj(source, file)
        return len(saved)


@contextmanager
def running(network: Network, inputs: Mapping[str, Tensor], keys: dict[str, Any], asker: str) -> Iterator[LibraryRun]:
    """Open the model in its library, and set that library as the target in `keys`."""
    library = LIBRARIES[network.format]
    if keys.setdefault("target", library) != library:
        raise InputError(f"{asker} runs a .{network.format} model in {library}, not in {keys['target']}.")
    if unused := [name for name in ("iterations", "timeout", *names(KERNEL_KEYS)) if name in keys]:
        raise InputError(f"{asker} runs the library's own kernels, once, so {unused[0]} would be ignored.")
    resolve(find_operator("relu"), keys)  # only to check the device
    module = f"graph_validate.model.{network.format}.runner"
    with closing(HostedBackend(module, network.path, keys.get("device"), keys.get("threads", 0))) as host:
        yield LibraryRun(network, host, inputs)
