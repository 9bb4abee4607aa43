"""The processes that wait for the next attempt: a server, and a spare that it has forked in good time."""

import os
import select
import socket
from collections.abc import Callable

from . import process

MOST_REQUEST_BYTES = 1 << 18
# The worker that has just started needs the processor more than its successor does.
PAUSE_BEFORE_SPARE = 1.0


class Request:
    """The agent's order for a worker; launcher/agent/standby.h describes it."""

    def __init__(self, agent: socket.socket) -> None:
        message, self.streams, _, _ = socket.recv_fds(agent, MOST_REQUEST_BYTES, 2)
        count, *words = os.fsdecode(message).split("\0")
        self.arguments = words[: int(count)]
        self.environment = dict(word.split("=", 1) for word in words[int(count) :])


def keep(agent: socket.socket, agent_pid: int, accept: Callable[[Request], bool]) -> bool:
    """Returns False at once, and True in each later worker, whose request `accept` has taken."""
    if session := process.fork_for(agent_pid, own_session=True):
        agent.send(b"standby %d" % session)
        return False
    try:
        redirect([os.open(os.devnull, os.O_WRONLY) for _ in range(2)])
        process.show_as(["rebatch standby"])
        in_use = serve(agent, agent_pid)
        request = Request(agent)
        redirect(request.streams)
        if accept(request):
            os.setsid()
            agent.send(b"worker %d" % os.getpid())
            os.close(in_use)
            return True
    except BaseException:
        pass  # The agent starts the worker afresh.
    try:
        agent.send(b"stale 0")
    finally:
        os._exit(0)


def serve(agent: socket.socket, agent_pid: int) -> int:
    """Returns only in a spare, with a descriptor that it closes to ask for the next one."""
    while True:
        select.select([agent], [], [], PAUSE_BEFORE_SPARE)
        gone, in_use = os.pipe()
        is_spare = process.fork_for(agent_pid, own_session=False) == 0
        os.close(gone if is_spare else in_use)
        if is_spare:
            return in_use
        os.read(gone, 1)
        os.close(gone)


def redirect(streams: list[int]) -> None:
    for target, stream in enumerate(streams, start=1):
        os.dup2(stream, target)
        os.close(stream)
