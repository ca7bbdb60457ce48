"""A cache of our own compiled code. Entries are sealed with a checksum, so a damaged one is only built again."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from graph_validate.core.errors import InputError
from graph_validate.files.write import atomic_file

CACHE_VARIABLE = "GRAPH_VALIDATE_CACHE"
MOST_BYTES = 2**28  # every kernel of every target takes under half of this
_DIGEST = "[0-9a-f]{32}"
_ENTRY = re.compile(rf"(runner|object|library|cl)-{_DIGEST}")


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("graph-validate")


def make_cache_folder() -> None:
    """Make the folder, for this user only. One that the user named keeps its permissions, as it may be shared."""
    cache_folder().mkdir(0o700, parents=True, exist_ok=True)
    if not os.environ.get(CACHE_VARIABLE):
        with suppress(PermissionError):
            cache_folder().chmod(0o700)


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        hasher.update(len(data).to_bytes(8) + data)
    return hasher.hexdigest()[:32]


def load(name: str) -> bytes | None:
    try:
        sealed = (path := cache_folder() / name).read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by this time
    return sealed[32:] if sealed[:32] == digest(name, sealed[32:]).encode() else None


def store(name: str, content: bytes) -> None:
    """Store an entry, and ignore errors: a cache that cannot be written costs only time."""
    assert _ENTRY.fullmatch(name)
    with suppress(InputError, OSError):
        make_cache_folder()
        with atomic_file(str(cache_folder() / name), 0o600) as file:
            file.write(digest(name, content).encode() + content)
        _evict()


def _evict() -> None:
    """Delete the least recently used entries over MOST_BYTES.

    A file without our name and seal is not ours to delete.
    """
    entries, total = [], 0
    for entry in os.scandir(cache_folder()):
        with suppress(OSError):  # another process may be evicting too
            if _ENTRY.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    if sum(size for _, size, _ in entries) <= MOST_BYTES:
        return
    for _, size, path in sorted(entries, reverse=True):
        with suppress(OSError), open(path, "rb") as file:
            if re.fullmatch(_DIGEST.encode(), file.read(32)) and (total := total + size) > MOST_BYTES:
                os.unlink(path)
