"""Version 0.1 kept each model's weights and activations in the cache, where others could read them."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from graph_validate.devices.cache import cache_folder

_OUR_NAMES = re.compile(r"[0-9a-f]{32}\.np[yz]|\.[0-9a-f]{16}\.part")


def remove_model_tensors(is_input: Callable[[str], bool]) -> None:
    """Delete the old tensors, except this run's inputs. Other files stay: the cache may be a user's own folder."""
    with suppress(OSError):  # there are none, or the cache is not ours to change
        for entry in os.scandir(folder := cache_folder() / "models"):
            if _OUR_NAMES.fullmatch(entry.name) and not is_input(entry.path):
                os.unlink(entry.path)
        folder.rmdir()
