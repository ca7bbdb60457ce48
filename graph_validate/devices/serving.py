"""The child's side of `Child.call`."""

import os
import pickle
import resource
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from graph_validate.devices.child import reuse_freed_memory


def serve(answer: Callable[[Any], Iterable[object]]) -> None:
    """Answer requests until standard input closes. `answer` gives the replies to one request."""
    # Whatever a kernel prints or reads must not touch the pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    reuse_freed_memory()
    while header := requests.read(8):
        for reply in map(
            partial(pickle.dumps, protocol=5), answer(pickle.loads(requests.read(int.from_bytes(header))))
        ):
            sys.stdout.flush()
            replies.write(len(reply).to_bytes(8))
            replies.write(reply)
            replies.flush()
            del reply
