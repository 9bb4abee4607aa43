"""Imports libraries ahead of the script, and keeps them from it until it asks for them."""

import contextlib
import copy
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .survey import Stage


def set_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}


@contextlib.contextmanager
def variables_read() -> Iterator[set[str]]:
    """A pass over the whole environment looks for a family of variables, and counts for none."""
    environ_type: Any = type(os.environ)
    look_up, iterate = environ_type.__getitem__, environ_type.__iter__
    read: set[str] = set()
    rest_of_pass: list[str | bytes] = []

    def noting_pass(environ: object) -> object:
        rest_of_pass[:] = reversed(list(iterate(environ)))
        return iterate(environ)

    def noting_read(environ: object, name: str | bytes) -> object:
        if not rest_of_pass or rest_of_pass.pop() != name:
            rest_of_pass.clear()
            read.add(os.fsdecode(name))
        return look_up(environ, name)

    environ_type.__getitem__, environ_type.__iter__ = noting_read, noting_pass
    try:
        yield read
    finally:
        environ_type.__getitem__, environ_type.__iter__ = look_up, iterate


class Library:
    """A stage that has been imported, and what that import depended on."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        set_environment({name: value for name, value in stage.writes.items() if value is not None})
        self.environment = dict(os.environ)
        earlier = set(sys.modules)
        with variables_read() as self.read:
            for name, members in stage.imports:
                module = __import__(name, fromlist=members)
                for member in members:
                    getattr(module, member, None)  # lazy packages import here
        self.exports = changes(self.environment, os.environ)
        # What it adds to an earlier package can be reached through that package, so it must stay in sight.
        self.modules = {
            name: module
            for name, module in sys.modules.items()
            if name not in earlier and self._is_own(name, earlier)
        }

    def _is_own(self, name: str, earlier: set[str]) -> bool:
        if "." in self.stage.name:
            return f"{name}.".startswith(self.stage.name + ".")
        root = name.partition(".")[0]
        return root not in earlier and root not in sys.stdlib_module_names and not root.startswith("_")

    def depends_on(self, variable: str) -> bool:
        family = variable.partition("_")[0].lower()  # TQDM_DISABLE is for tqdm
        return variable in self.read or family in self.modules or self.stage.may_read(variable)

    def objection(self) -> str:
        """How importing it now would differ from what was done."""
        for variable in filter(self.depends_on, changes(self.environment, os.environ)):
            return f"{variable} changed before the script imported {self.stage.name}"
        for name, module in self.modules.items():
            found = None if "." in name else PathFinder.find_spec(name)
            if found and found.origin and found.origin != getattr(module, "__file__", found.origin):
                return f"the script now finds {name} at {found.origin}"
        return ""

    def hide(self) -> None:
        for name in self.modules:
            del sys.modules[name]
        parent, _, child = self.stage.name.rpartition(".")
        if parent and self.modules:
            delattr(sys.modules[parent], child)

    def reveal(self) -> None:
        sys.modules.update(self.modules)
        parent, _, child = self.stage.name.rpartition(".")
        if parent and self.modules:
            setattr(sys.modules[parent], child, self.modules[self.stage.name])
        set_environment(self.exports)


class Curtain:
    """An import hook that hands out the libraries, and first checks that nothing they read has changed."""

    def __init__(self, libraries: Sequence[Library], on_objection: Callable[[int, str], None]) -> None:
        """`on_objection` gets the library's place and the reason. If it returns, the import goes on."""
        self._hidden = list(enumerate(libraries))
        self._on_objection = on_objection
        self._lock = threading.RLock()
        for library in reversed(libraries):
            library.hide()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for _, library in self._hidden:
            if name in library.modules:
                real = getattr(library.modules[name], "__spec__", None)
                spec: Any = copy.copy(real) if real else ModuleSpec(name, None)
                spec.loader, spec.loader_state = self, library
                return spec  # type: ignore[no-any-return]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        """Python returns whatever is in sys.modules afterwards."""
        spec: Any = stand_in.__spec__
        wanted: Library = spec.loader_state
        with self._lock:
            del sys.modules[spec.name]
            while any(library is wanted for _, library in self._hidden):
                place, library = self._hidden[0]
                if reason := library.objection():
                    self._on_objection(place, reason)
                library.reveal()
                self._hidden = self._hidden[1:]
            sys.modules[spec.name] = wanted.modules[spec.name]
            if not self._hidden:
                # A new list, since another thread may be going through the old one.
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def reseed(modules: Mapping[str, Any]) -> None:
    """These draw their seeds when they are imported. Python's own `random` does so after each fork."""
    if "numpy.random" in modules:
        modules["numpy.random"].seed()
    if "torch" in modules:
        modules["torch"].default_generator.seed()
