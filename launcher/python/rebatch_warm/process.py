"""What the kernel knows of this process."""

import ctypes
import os
import signal
import struct
import time
from collections.abc import Iterable, Sequence

PR_SET_PDEATHSIG, PR_SET_MM, PR_SET_MM_MAP = 1, 35, 14

libc = ctypes.CDLL(None)
libc.prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong]
libc.sbrk.argtypes = libc.malloc.argtypes = [ctypes.c_size_t]
libc.sbrk.restype = libc.malloc.restype = ctypes.c_size_t


def descriptors() -> set[str]:
    """The targets of the open ones."""
    links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return {os.readlink(link) for link in links if os.path.islink(link)}


def threads_survive_fork() -> bool:
    """OpenBLAS stops its threads for a fork, and starts new ones later. Any other would be missed."""
    if len(os.listdir("/proc/self/task")) == 1:
        return True
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return len(os.listdir("/proc/self/task")) == 1


def fork_for(agent: int, own_session: bool) -> int:
    """Forks a child of the agent, and so one that neither this process nor a script can wait for.

    Returns 0 there. Here it returns the id of the process in between, which is that of any new session.
    """
    if (between := os.fork()) != 0:
        os.waitpid(between, 0)
        return between
    try:
        between = os.getpid()
        if own_session:
            os.setsid()
        if os.fork() == 0:
            while os.getppid() == between:
                time.sleep(0.002)
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            if os.getppid() == agent:
                return 0
    except OSError:
        pass
    os._exit(0)


def show_as(argv: Sequence[str]) -> None:
    """Has `ps` show this command and the present environment, where the kernel allows it."""
    command = b"".join(os.fsencode(word) + b"\0" for word in argv)
    text = command + b"".join(b"%s=%s\0" % entry for entry in os.environb.items())
    start = libc.malloc(len(text))
    ctypes.memmove(start, text, len(text))
    with open("/proc/self/stat", "rb") as file:
        field = dict(enumerate(file.read().rpartition(b") ")[2].split(), start=3))
    code_data_and_heap = [int(field[number]) for number in (26, 27, 45, 46, 47)]
    stack, middle, end = int(field[28]), start + len(command), start + len(text)
    memory_map = struct.pack(
        "11QPIi", *code_data_and_heap, libc.sbrk(0), stack, start, middle, middle, end, 0, 0, -1
    )
    libc.prctl(PR_SET_MM, PR_SET_MM_MAP, memory_map, len(memory_map), 0)


def versions(paths: Iterable[str]) -> list[tuple[int, int, int] | None]:
    found: list[tuple[int, int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
            found.append((status.st_ino, status.st_size, status.st_mtime_ns))
        except OSError:
            found.append(None)
    return found
