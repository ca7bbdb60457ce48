"""A library that runs a whole model. It lives in a host process, so that its crash or hang ends only that one."""

import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.devices.scratch import writing_temporary_files
from graph_validate.targets.base import Backend


class Runner(Backend):
    def __init__(self, path: str, device: str | None, threads: int) -> None:
        self.path, self.device, self.threads = path, device, threads
        self._left: set[int] = set()

    def left_to_others(self) -> set[int]:
        """Return the operators that did not run on the device that the user named."""
        return self._left

    def describe(self) -> str:
        raise NotImplementedError

    def avoid_saturation(self, wanted: bool) -> bool:
        """Set whether 8-bit products avoid 16-bit saturation, and return whether the library has such a setting."""
        return False

    def compute(self, feeds: Mapping[str, Array], keys: Sequence[str], unfolded: bytes | None) -> list[Array]:
        """Run the model, and return the tensors with these keys. An `unfolded` model replaces the file's."""
        raise NotImplementedError

    def dump(self, feeds: Mapping[str, Array], names: Mapping[str, str], path: str, model: bytes | None) -> list[str]:
        """Save the numeric tensors among `names`, which maps keys to names, in an .npz file. Return their keys."""
        keys = [key for key in names if key not in feeds]
        results = {**feeds, **dict(zip(keys, self.compute(feeds, keys, model), strict=True))}
        saved = [key for key in names if holds_numbers(results[key])]
        with writing_temporary_files(), zipfile.ZipFile(path, "w") as archive:  # np.savez keeps some names for itself
            for key in saved:
                with archive.open(f"{names[key]}.npy", "w", force_zip64=True) as member:
                    np.save(member, results[key])
        return saved


def holds_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
