"""A folder that we write cases into. Only what we wrote there, and nobody has changed since, is ever replaced."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from graph_validate.core.errors import InputError
from graph_validate.files.formats import reading
from graph_validate.files.write import unwritable

MANIFEST = ".graph-validate.sha256"  # a line for each file that we wrote, as `sha256sum --check` reads them


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files_at(path: Path) -> Iterator[Path]:
    """Yield the files at or under a path, except hidden ones: those are a file manager's or an editor's."""
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        yield from (file for each in sorted(path.iterdir()) if each.name[0] != "." for file in _files_at(each))


class OwnedFolder:
    def __init__(self, path: str, refuse_input: Callable[[str], None]) -> None:
        """`refuse_input` raises if a path is one of the run's inputs."""
        self.path, self._refuse_input, self._names = Path(path), refuse_input, list[str]()

    def _refusal(self, path: Path, why: str) -> InputError:
        return InputError(
            f"{path} {why}, so nothing is written to {self.path}. Move it away, or choose another folder."
        )

    def _written(self) -> dict[Path, str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            lines = (self.path / MANIFEST).read_text(errors="replace").splitlines()
            parts = ((PurePosixPath(name), checksum) for checksum, _, name in (line.partition("  ") for line in lines))
            inside = (each for each in parts if each[0].parts and not {"/", ".."}.intersection(each[0].parts))
            return {self.path / name: checksum for name, checksum in inside}
        return {}

    def check(self, wanted: Iterable[str]) -> list[Path]:
        """Return the files of an earlier run, which `commit` removes. Raises InputError if anything else is in the way.

        `wanted` are the names in the folder that this run may need. An output of the user's counts wherever it lies
        among the earlier cases, since it means nothing without its input and its suite.
        """
        with reading(str(self.path)):
            written = self._written()
            tops = {path.relative_to(self.path).parts[0] for path in written}
            if self.path.is_dir() and (others := set(os.listdir(self.path)) - tops - {MANIFEST}):
                tops |= others.intersection(wanted)
            found = [file for name in sorted(tops) for file in _files_at(self.path / name)]
            for path in found:
                self._refuse_input(str(path))
            for path in found:
                if path not in written:
                    raise self._refusal(path, "is not a file that we know to have written")
                if path.is_symlink() or _checksum(path) != written[path]:
                    raise self._refusal(path, "has changed since we wrote it")
        return found

    @cached_property
    def _staging(self) -> TemporaryDirectory[str]:
        """New files wait here, so that a run which cannot finish leaves the earlier cases as they were."""
        self.path.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(".part", ".", self.path)

    @contextmanager
    def new_file(self, name: str) -> Iterator[IO[bytes]]:
        try:
            (path := Path(self._staging.name, name)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                yield file
        except OSError as error:
            raise unwritable(str(self.path / name), error) from None
        self._names.append(name)

    def commit(self) -> None:
        """Put the new files in the place of the earlier ones."""
        try:
            with self._staging as staging:
                lines = [f"{_checksum(Path(staging, name))}  {name}\n" for name in self._names]
                Path(staging, MANIFEST).write_text("".join(lines))
                # Once more, since a long run leaves time for edits.
                for path in self.check(name.partition("/")[0] for name in self._names):
                    path.unlink()
                    for folder in path.relative_to(self.path).parents[:-1]:
                        with suppress(OSError):  # it is not yet empty
                            (self.path / folder).rmdir()
                for name in (MANIFEST, *self._names):
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(Path(staging, name), self.path / name)
        except OSError as error:
            raise unwritable(str(self.path), error) from None
