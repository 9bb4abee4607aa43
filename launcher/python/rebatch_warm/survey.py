"""Reads a script, without running it, for the libraries that may be imported ahead of it."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name

LIBRARIES = {
    *("numpy", "scipy", "pandas", "sklearn", "torch", "torchvision", "torchaudio", "torchmetrics"),
    *("timm", "lightning", "pytorch_lightning", "transformers", "accelerate"),
    *filter(None, os.environ.get("REBATCH_PRELOAD", "").split(",")),
}
# PyTorch imports this by itself for the first optimiser, and it takes nearly as long as PyTorch does.
COMPILER = "torch._dynamo"
NEEDS_COMPILER = re.compile(rb"optim|DistributedDataParallel|torch\.compile|_dynamo|lightning|Trainer")

# What native code reads as it loads cannot be recorded, so these families are taken to be read.
NATIVE_VARIABLES = re.compile(
    "(?!KMP_DUPLICATE_LIB_OK|KMP_INIT_AT_FORK)"
    "(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|BLIS|NUMEXPR|NPY|NUMPY|ARROW|ATEN|C10|DNNL|ONEDNN|GLOG|KINETO|TORCH|PYTORCH"
    "|CUDA|HIP|ROCR|HSA)_"
)
COMPILER_VARIABLES = re.compile("TORCH_?(DYNAMO|INDUCTOR|COMPILE)|TRITON_|SYMPY_")
ANY_VARIABLE = "*"
# Native code sizes its thread pools by this, so it is treated like one of those variables.
AFFINITY = "its CPU affinity"
MOST_FILES = 400


class Stage:
    """One library, and the state of the environment when the script comes to import it."""

    def __init__(self, name: str, writes: dict[str, str | None]) -> None:
        self.name = name
        self.imports: list[tuple[str, list[str]]] = [(name, [])]  # as __import__ takes them
        self.writes = dict(writes)  # None where only running the script tells the value

    def may_read(self, variable: str) -> bool:
        if self.name == COMPILER:
            return variable == ANY_VARIABLE or COMPILER_VARIABLES.match(variable) is not None
        return variable in (ANY_VARIABLE, AFFINITY) or NATIVE_VARIABLES.match(variable) is not None

    def unknown(self) -> list[str]:
        return [variable for variable, value in self.writes.items() if value is None]


def literal(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def written_variables(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            if last_name(node.value) == "environ":
                yield literal(node.slice) or ANY_VARIABLE
        elif isinstance(node, ast.AugAssign) and last_name(node.target) == "environ":
            yield ANY_VARIABLE
        elif isinstance(node, ast.Call):
            function = last_name(node.func)
            on_environ = isinstance(node.func, ast.Attribute) and last_name(node.func.value) == "environ"
            if function in ("putenv", "unsetenv") or (on_environ and function in ("setdefault", "pop")):
                yield (literal(node.args[0]) if node.args else None) or ANY_VARIABLE
            elif function == "load_dotenv" or (on_environ and function in ("update", "clear")):
                yield ANY_VARIABLE
            elif function in ("sched_setaffinity", "cpu_affinity"):
                yield AFFINITY


class Module:
    def __init__(self, source: bytes, package: str, is_main: bool) -> None:
        self.body = ast.parse(source).body
        self.package, self.is_main = package, is_main
        self.may_write = re.search(b"environ|putenv|unsetenv|load_dotenv|affinity", source) is not None
        self.uncalled = {node.name: node for node in self.body if isinstance(node, ast.FunctionDef)}


class Survey:
    """Follows the script and the user's modules in the order in which they will run.

    A library counts only if it is imported for certain. A write to the environment counts wherever it stands.
    """

    def __init__(self, mode: str, target: str) -> None:
        """`mode` is Python's option, -m or -c, or empty for a file."""
        self.stages: list[Stage] = []
        self.files: list[str] = []
        self.obstacle = ""  # why later libraries are left out
        self._writes: dict[str, str | None] = {}
        self._needs_compiler = False
        self._followed: set[tuple[str, bool]] = set()
        self._specs: dict[str, ModuleSpec | None] = {}
        self._main_package = target.partition(".")[0] if mode == "-m" else ""
        if mode == "-c":
            self._read(os.fsencode(target), "", is_main=True, certain=True)
        elif mode == "-m":
            spec = self._find(target)
            is_package = spec is not None and spec.submodule_search_locations is not None
            self._follow(target + ".__main__" if is_package else target, certain=True, is_main=True)
        else:
            self._read_file(target, "", is_main=True, certain=True)
        if self._needs_compiler and any(stage.name == "torch" for stage in self.stages):
            # When that will be is not known, so neither is which of the later writes come before it.
            settled = self.stages[-1].writes
            self._writes = {
                name: value if settled.get(name) == value else None for name, value in self._writes.items()
            }
            self._add_stage(COMPILER)

    def plan(self) -> object:
        return [(stage.name, stage.writes) for stage in self.stages]

    def _add_stage(self, name: str) -> None:
        stage = Stage(name, self._writes)
        variable = next(filter(stage.may_read, stage.unknown()), None)
        if variable and not self.obstacle:
            what = "the environment" if variable == ANY_VARIABLE else variable
            self.obstacle = f"the script may change {what} before it imports {name}"
        if not self.obstacle:
            self.stages.append(stage)

    def _find(self, name: str) -> ModuleSpec | None:
        """Unlike importlib's, this imports no parent package."""
        if name not in self._specs:
            parent, _, child = name.rpartition(".")
            if not parent:
                self._specs[name] = None if name in sys.modules else find_spec(name)
            else:
                folders = getattr(self._find(parent), "submodule_search_locations", None)
                self._specs[name] = PathFinder.find_spec(child, list(folders)) if folders else None
        return self._specs[name]

    def _import(self, name: str, members: list[str], certain: bool) -> None:
        root = name.partition(".")[0]
        spec = None if root in ("distutils", "pip") else self._find(root)  # finding those two imports them
        if spec is None:
            return
        origin = spec.origin or ""
        if root not in LIBRARIES or root == self._main_package or origin.endswith(f"/{root}.py"):
            installed = "-packages/" in origin or origin.startswith(os.path.dirname(os.__file__) + "/")
            if root == self._main_package or not installed:
                for module in (name, *(f"{name}.{member}" for member in members)):
                    self._follow(module, certain)
        elif certain and origin:
            if all(stage.name != root for stage in self.stages):
                self._add_stage(root)
            for stage in self.stages:
                if stage.name == root and stage.writes == self._writes:
                    stage.imports.append((name, members))

    def _follow(self, name: str, certain: bool, is_main: bool = False) -> None:
        if (name, True) in self._followed or (name, certain) in self._followed:
            return
        self._followed.add((name, certain))
        parent = name.rpartition(".")[0]
        if parent:
            self._follow(parent, certain)
        spec = self._find(name)
        if spec and spec.origin and spec.origin.endswith(".py"):
            self._read_file(
                spec.origin, name if spec.submodule_search_locations else parent, is_main, certain
            )

    def _read_file(self, path: str, package: str, is_main: bool, certain: bool) -> None:
        # Reading a pipe would use the script up.
        if len(self.files) < MOST_FILES and os.path.isfile(path):
            self.files.append(path)
            with open(path, "rb") as file:
                source = file.read()
            self._read(source, package, is_main, certain)

    def _read(self, source: bytes, package: str, is_main: bool, certain: bool) -> None:
        try:
            module = Module(source, package, is_main)
        except (SyntaxError, ValueError):
            return  # Python will say so, if the script ever gets there.
        self._needs_compiler |= NEEDS_COMPILER.search(source) is not None
        self._walk(module.body, module, certain)

    def _walk(self, nodes: Iterable[ast.AST], module: Module, certain: bool) -> None:
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._import(alias.name, [], certain)
            elif isinstance(node, ast.ImportFrom):
                if node.level <= len(module.package.split(".") if module.package else ()):
                    name = resolve_name("." * node.level + (node.module or ""), module.package)
                    self._import(name, [alias.name for alias in node.names], certain)
            elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
                self._walk(node.body if module.is_main else node.orelse, module, certain)
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case) and (
                hasattr(node, "body") or isinstance(node, ast.Match)
            ):
                always = node.body if isinstance(node, ast.Try | ast.With) else []
                for part in ast.iter_child_nodes(node):
                    self._walk([part], module, certain and part in always)
            else:
                self._run(node, module, certain)

    def _run(self, node: ast.AST, module: Module, certain: bool) -> None:
        if module.may_write:
            for variable in written_variables(node):
                self._writes[variable] = self._value_written(node, variable) if certain else None
        for call in ast.walk(node) if certain else ():
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
                function = module.uncalled.pop(call.func.id, None)
                self._walk(function.body if function else (), module, certain)

    def _value_written(self, node: ast.AST, variable: str) -> str | None:
        if variable in (ANY_VARIABLE, AFFINITY):
            return None
        if isinstance(node, ast.Assign):
            return literal(node.value)
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and last_name(call.func) == "setdefault":
            return self._writes.get(variable, os.environ.get(variable, literal(call.args[-1])))
        return None
