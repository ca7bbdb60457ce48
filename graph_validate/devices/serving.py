"""The child's side of `Child.call`."""

import os
import pickle
import resource
import sys
from collections.abc import Callable
from typing import Any


def serve(answer: Callable[[Any], object]) -> None:
    # Whatever a kernel prints or reads must not touch the pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while header := requests.read(8):
        request = pickle.loads(requests.read(int.from_bytes(header)))
        reply = pickle.dumps(answer(request), 5)
        sys.stdout.flush()
        replies.write(len(reply).to_bytes(8))
        replies.write(reply)
        replies.flush()
        del request, reply
