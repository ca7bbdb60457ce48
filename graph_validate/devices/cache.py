"""A cache of compiled code. Entries are sealed with a checksum, so a damaged one is only built again."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from graph_validate.core.errors import InputError
from graph_validate.files.write import atomic_file


def cache_folder() -> Path:
    if chosen := os.environ.get("GRAPH_VALIDATE_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("graph-validate")


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        hasher.update(len(data).to_bytes(8) + data)
    return hasher.hexdigest()[:32]


def load(name: str) -> bytes | None:
    try:
        sealed = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    return sealed[32:] if sealed[:32] == digest(name, sealed[32:]).encode() else None


def store(name: str, content: bytes) -> None:
    """A cache that cannot be written costs time, and nothing else."""
    with suppress(InputError), atomic_file(str(cache_folder() / name)) as file:
        file.write(digest(name, content).encode() + content)
