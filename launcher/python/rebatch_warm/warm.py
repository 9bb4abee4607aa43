"""Makes this interpreter warm, and turns it and its forks into workers."""

import atexit
import gc
import os
import socket
import sys
import time
from collections.abc import Callable

from . import process, pytorch, standby
from .launch import AGENT_DESCRIPTOR, Launch
from .preload import Curtain, Library, changes, reseed, set_environment
from .survey import Stage, Survey

# After this many seconds a script has work to lose, and is no longer started over.
START_OVER_WITHIN = 30


class Warm:
    def __init__(self, launch: Launch, survey: Survey, survey_again: Callable[[], Survey]) -> None:
        self._launch, self._survey, self._survey_again = launch, survey, survey_again
        self._own_versions = process.versions(survey.files)
        self._libraries: list[Library] = []
        self._pid = 0  # of the worker, for as long as it may be started over
        self._started = 0.0

    def run(self) -> None:
        """Returns in every worker."""
        os.set_inheritable(AGENT_DESCRIPTOR, False)
        self._preload()
        self._modules = dict(sys.modules)
        pytorch.join_store_promptly(self._modules)
        # Through vars(), since a lazy module takes any question as a reason to import.
        files = (vars(each).get("__file__") for each in self._modules.values() if isinstance(each, type(os)))
        self._files = [file for file in files if isinstance(file, str) and not file.startswith("/proc/")]
        self._versions = process.versions(self._files)
        Curtain(self._libraries, self._on_objection)
        atexit.register(setattr, self, "_pid", 0)

        sys.stdout.flush()
        sys.stderr.flush()
        process.libc.fflush(None)
        agent = socket.socket(fileno=AGENT_DESCRIPTOR)
        forked = standby.keep(agent, self._launch.agent_pid, self._accept)
        agent.detach()
        process.show_as(sys.orig_argv)
        self._pid, self._started = os.getpid(), time.monotonic()
        names = ", ".join(library.stage.name for library in self._libraries)
        self._launch.explain(f"warm start with {names}" if forked else f"keeping {names} for a restart")

    def _preload(self) -> None:
        first = self._launch.first_on_path()
        sys.path[:0] = first
        gc.disable()
        for place, stage in enumerate(self._survey.stages[: self._launch.most_libraries]):
            if reason := self._import(stage):
                self._launch.explain(f"{stage.name} cannot be kept, since {reason}")
                self._launch.start_over(place)
        # A collection would write to every object, and so copy the pages that workers share.
        gc.freeze()
        gc.enable()
        for folder in first:
            sys.path.remove(folder)
        set_environment(changes(os.environ, self._launch.environment))

    def _import(self, stage: Stage) -> str:
        """Returns what makes a fork unlike a cold start, if anything does."""
        descriptors = process.descriptors()
        try:
            library = Library(stage)
        except (Exception, SystemExit) as error:
            return f"it raised {error!r}"
        self._libraries.append(library)
        for variable in filter(library.depends_on, stage.unknown()):
            return f"it reads {variable}, which the script may change"
        # A GPU's driver shows here as /dev/nvidia*.
        for target in process.descriptors() - descriptors:
            return f"it holds {target} open"
        return "" if process.threads_survive_fork() else "it has started a thread"

    def _accept(self, request: standby.Request) -> bool:
        if reason := self._staleness(request):
            self._launch.explain(f"starting afresh, since {reason}")
            return False
        os.environ.update(request.environment)
        self._launch.environment |= request.environment
        self._launch.set_arguments(request.arguments)
        reseed(self._modules)
        return True

    def _staleness(self, request: standby.Request) -> str:
        for name, value in request.environment.items():
            changed = self._launch.environment.get(name) != value
            if changed and any(library.depends_on(name) for library in self._libraries):
                return f"a library read {name}, which has changed"
        if process.versions(self._files) != self._versions:
            return "a library has changed"
        if process.versions(self._survey.files) != self._own_versions and (
            self._survey_again().plan() != self._survey.plan()
        ):
            return "the script's imports have changed"
        return ""

    def _on_objection(self, place: int, reason: str) -> None:
        if os.getpid() != self._pid:
            return
        if time.monotonic() - self._started < START_OVER_WITHIN:
            self._launch.say(f"{reason}; starting the script again (REBATCH_WARM=0 avoids that)")
            self._launch.start_over(place)
        self._launch.say(f"{reason}, which had been imported earlier (REBATCH_WARM=0 avoids that)")
        self._launch.limit(place)
