"""What is particular to PyTorch."""

import functools
import socket
import time
from collections.abc import Mapping
from typing import Any

WAIT_FOR_STORE = 2.0


def await_listener(host: str, port: int) -> None:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < WAIT_FOR_STORE:
        try:
            socket.create_connection((host, port), timeout=WAIT_FOR_STORE).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.002 + waited / 10)
        except (OSError, OverflowError):
            return  # PyTorch will say what is wrong.


def join_store_promptly(modules: Mapping[str, Any]) -> None:
    """A rank that reaches the store before rank 0 has opened it would sleep for about half a second."""
    rendezvous: Any = modules.get("torch.distributed.rendezvous")
    create = getattr(rendezvous, "_create_c10d_store", None)
    if create is None:
        return

    @functools.wraps(create)
    def create_when_open(
        hostname: str, port: int, rank: int, *arguments: object, **keywords: object
    ) -> object:
        if rank != 0:
            await_listener(hostname, port)
        return create(hostname, port, rank, *arguments, **keywords)

    rendezvous._create_c10d_store = create_when_open
