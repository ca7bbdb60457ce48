"""Tell a tensor file's format by its content."""

import mmap
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from graph_validate.core.errors import InputError
from graph_validate.files import debug_log
from graph_validate.files.libraries import (
    SafetensorsSource,
    is_safetensors,
    is_tensor_proto,
    open_gguf,
    open_tensor_proto,
    safetensors_names,
)
from graph_validate.files.locate import split_spec
from graph_validate.files.npy import NpySource, npz_names, open_npz
from graph_validate.files.raw import RawSource
from graph_validate.files.source import Source
from graph_validate.files.text.source import TextSource, looks_like_text

_ZIP = b"PK\x03\x04", b"PK\x05\x06"
_PICKLE = "pickled, and pickles are never loaded"
# Long enough that a raw dump does not start with one by chance.
_OTHER_FORMATS = {
    b"\x89PNG\r\n": "a PNG image",
    b"\xff\xd8\xff\xe0\x00\x10": "a JPEG image",
    b"\x89HDF\r\n": "an HDF5 file",
    b"MATLAB 5.0": "a MATLAB file",
    b"\x1f\x8b\x08\x00": "compressed with gzip",
    b"\x1f\x8b\x08\x08": "compressed with gzip",
    b"\x80\x02cnumpy": _PICKLE,
    b"\x80\x03cnumpy": _PICKLE,
    b"\x80\x02\x8a\x0a": _PICKLE,
}


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from None


def read_head(path: str) -> bytes:
    with reading(path):
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could block for ever
            raise InputError(f"{path} is {'a folder' if os.path.isdir(path) else 'a pipe or device'}, not a file.")
        with open(path, "rb") as file:
            head = file.read(4096)
    if not head:
        raise InputError(f"{path} is empty. Was it written, and closed?")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, and not the file that it stands for. Run git lfs pull.")
    return head


def is_debug_log(path: str, head: bytes) -> bool:
    """Whether the file holds a Debug record.

    A log may have any bytes around its records, and be too large to decode.
    """
    if head.startswith((b"\x93NUMPY", *_ZIP)):
        return False
    # Without the zeros at its end, the marker matches in either byte order.
    markers = (debug_log.MARKER.encode(each).rstrip(b"\0") for each in ("utf-8", "utf-16-le", "utf-32-le"))
    with reading(path), open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(marker) >= 0 for marker in markers)


def archive_names(path: str) -> Collection[str] | None:
    """Return the names of the arrays in an .npz or safetensors file, or None for any other format."""
    head = read_head(path)
    with reading(path):
        if head.startswith(_ZIP):
            return npz_names(path)
        return safetensors_names(path) if is_safetensors(head) else None


def open_tensor(spec: str) -> Source:
    path, name = split_spec(spec)
    head = read_head(path)
    with reading(path):
        if head.startswith(_ZIP):
            return open_npz(path, name)
        if is_safetensors(head):
            return SafetensorsSource(path, name)
        if re.match(rb"GGUF(.\0\0\0|\0\0\0.)", head):  # and its version, in either byte order
            return open_gguf(path, name)
        if is_tensor_proto(path, head):
            return open_tensor_proto(path, name)
        npy = head.startswith(b"\x93NUMPY")
        if is_debug_log(path, head):
            return debug_log.open_record(path, name)
        other = next((what for magic, what in _OTHER_FORMATS.items() if head.startswith(magic)), None)
        if head[:3] in (b"\x80\x04\x95", b"\x80\x05\x95") and head[7:11] == bytes(4):
            other = _PICKLE
        if other:
            raise InputError(f"{path} is {other}. Save the tensor with np.save, as text or as raw bytes.")
        if not npy and looks_like_text(path):
            return TextSource(path, name)
        if name is not None:
            raise InputError(f"{path} holds one tensor, so it has no {name!r}. FILE:NAME is for a file of several.")
        return NpySource(path) if npy else RawSource(path)
