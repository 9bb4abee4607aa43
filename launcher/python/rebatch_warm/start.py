"""Decides between a warm and a cold start. It imports little, since a cold start pays for that."""

import os
import sys
import warnings
from importlib.machinery import PathFinder

from .launch import AGENT_DESCRIPTOR, Launch
from .survey import Survey


def survey(launch: Launch) -> Survey:
    path = sys.path[:]
    sys.path[:0] = launch.first_on_path()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gives them when it compiles the script
            return Survey(launch.mode, launch.target)
    finally:
        sys.path[:] = path


def refuse_shadows(launch: Launch, earlier: set[str]) -> None:
    """The script's folder comes before the standard library, but not for what was imported here."""
    for name in sys.modules.keys() - earlier:
        found = None if "." in name else PathFinder.find_spec(name, launch.first_on_path())
        if found and found.origin:
            launch.explain(f"cold, since {found.origin} hides Python's own {name}")
            launch.start_over(0)


def run(hook: dict[str, str], earlier: set[str]) -> None:
    launch = Launch(hook)
    if os.getppid() != launch.agent_pid:
        launch.explain("cold, since another program stands between rebatch and Python")
        return
    try:
        found = survey(launch)
        if found.obstacle:
            launch.explain(found.obstacle)
        if found.stages:
            from .warm import Warm

            refuse_shadows(launch, earlier)
            Warm(launch, found, lambda: survey(launch)).run()
            return
        refuse_shadows(launch, earlier)
    except Exception as error:
        launch.explain(f"cold, after {error!r}")
        launch.start_over(0)
    launch.explain("cold, since no library can be imported ahead of the script")
    launch.limit(0)
    os.close(AGENT_DESCRIPTOR)
