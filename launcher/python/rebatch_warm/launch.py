"""How this worker was started, and how to start it again."""

import os
import sys
from typing import NoReturn

AGENT_DESCRIPTOR = 3


class Launch:
    def __init__(self, hook: dict[str, str]) -> None:
        self._hook = hook
        self.agent_pid, self.most_libraries = map(int, hook["REBATCH_HOOK"].split())
        self.environment = dict(os.environ)
        self._folder = os.getcwd()
        self.mode = sys.argv[0] if sys.argv[0] in ("-m", "-c") else ""
        self._head = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
        self.target = self._head[-1]
        self._arguments = sys.argv[1:]

    def set_arguments(self, arguments: list[str]) -> None:
        sys.argv[1:] = self._arguments = arguments
        sys.orig_argv[:] = self._head + arguments

    def first_on_path(self) -> list[str]:
        """What Python will put in front of sys.path before it runs the script."""
        if getattr(sys.flags, "safe_path", False):
            return []
        return [{"-m": self._folder, "-c": ""}.get(self.mode, os.path.dirname(os.path.realpath(self.target)))]

    def explain(self, text: str) -> None:
        if self.environment.get("REBATCH_WARM") == "explain":
            self.say(text)

    def say(self, text: str) -> None:
        os.write(2, os.fsencode(f"rebatch: rank {self.environment.get('RANK')}: {text}\n"))

    def limit(self, most_libraries: int) -> None:
        """Has the agent end the standby, and allow no more than this from now on."""
        os.write(AGENT_DESCRIPTOR, b"limit %d" % most_libraries)

    def start_over(self, most_libraries: int) -> NoReturn:
        """An import cannot be undone in any other way."""
        self.limit(most_libraries)
        hook = self._hook | {"REBATCH_HOOK": f"{self.agent_pid} {most_libraries}"} if most_libraries else {}
        os.set_inheritable(AGENT_DESCRIPTOR, bool(hook))
        os.chdir(self._folder)
        os.execve(
            sys.executable, [sys.executable, *self._head[1:], *self._arguments], self.environment | hook
        )
