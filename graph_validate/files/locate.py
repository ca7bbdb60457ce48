"""`FILE:NAME` picks one array or record out of a file. Both halves may hold colons."""

import os
from pathlib import Path


def split_spec(spec: str) -> tuple[str, str | None]:
    """Split at the longest path that exists. If none does, the whole is the path."""
    end = len(spec)
    while end > 0:
        if os.path.exists(spec[:end]):
            return spec[:end], spec[end + 1 :] if end < len(spec) else None
        end = spec.rfind(":", 0, end)
    return spec, None


def absolute_spec(spec: str, folder: Path | None) -> str:
    # Joined and not normalised: ".." and "//" may belong to the name, or follow a link.
    return os.path.join(os.getcwd(), folder or "", os.path.expanduser(spec).removeprefix("./"))
