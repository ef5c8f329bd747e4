"""Get the functions out of a student's file or notebook.

The file runs one statement at a time, as a notebook's cells would. A shell line, a syntax error or
a failed experiment then spoils only the functions that need it.
"""

import __future__

import ast
import builtins
import linecache
import re
import sys
import time
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import FrameType, ModuleType
from typing import Any, cast

from minidecode.homework.exercises import NAMES
from minidecode.homework.inputs import Function
from minidecode.homework.observe import HELPERS, format_error
from minidecode.homework.parsing import parse
from minidecode.homework.submission import Files, original_name, suffix_of


class Program:
    """One file of a submission, run. It is also the finder and loader of the files it imports."""

    def __init__(self, files: Files, path: str) -> None:
        self.files, self.path = files, path
        self.functions: dict[str, Function] = {}
        self.failures: dict[str, str] = {}  # the error of each failed statement, by its text
        self.allowance = 1.0  # seconds for a statement that is not an import
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, Program))]
        sys.modules[f"<{path}>"] = module = ModuleType(f"<{path}>")  # dataclasses look it up
        self.run(path, module)

    def function(self, name: str) -> Function:
        if name not in self.functions:
            raise ValueError(f"{self.path} has no function named {name}{self.why_undefined(name)}")
        return self.functions[name]

    def why_undefined(self, name: str) -> str:
        """The error in the first failed statement that might have defined a name, if any."""
        for text, error in self.failures.items():
            if name in re.split(r"\W", text) or "import *" in text:
                return f"\nA statement that may define {name} failed:\n{error}"
        return ""

    def run(self, path: str, module: ModuleType) -> None:
        names = vars(module)
        names |= {"__file__": path, "__builtins__": vars(builtins) | {"__import__": self._import}}
        for number, cell in enumerate(self.files[path].cells, 1):
            place = path if suffix_of(path) == ".py" else f"{path}, code cell {number}"
            lines = [f"{line}\n" for line in cell.split("\n")]
            linecache.cache[place] = len(cell), None, lines, place  # for tracebacks
            statements, broken = parse(cell, place)
            self.failures |= {text: format_error(error) for text, error in broken.items()}
            for statement in statements:
                try:
                    self._execute(statement, place, names)
                except BaseException as error:
                    text = "".join(lines[statement.lineno - 1 : statement.end_lineno])
                    self.failures[text] = format_error(error)
                if path == self.path:  # a later `top_k = 40` does not lose the function top_k
                    self.functions |= {name: f for name, f in names.items() if callable(f)}

    def _execute(self, statement: ast.stmt, place: str, names: dict[str, Any]) -> None:
        """Run a statement within the allowance, which is halved each time that it runs out."""
        flags = __future__.annotations.compiler_flag
        code = compile(ast.Module([statement], []), place, "exec", flags)
        deadline, previous = time.process_time() + self.allowance, sys.gettrace()

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            if time.process_time() > deadline:
                self.allowance = max(self.allowance / 2, 0.05)
                raise TimeoutError("this statement takes too long to run outside a function")
            return on_line

        if not isinstance(statement, ast.Import | ast.ImportFrom):
            sys.settrace(on_line)
        try:
            exec(code, names)
        finally:
            sys.settrace(previous)

    def _import(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        """Allow only the imports that every computer has, so that a grade is the same on all."""
        relative = arguments[3:] and arguments[3]
        if not (relative or _is_provided(name) or self.find_spec(name)):
            if name in NAMES:
                raise ImportError(
                    f"there is no {name}.py beside this file. It is an exercise of its own, which "
                    f"`minidecode homework start FOLDER {name}` writes"
                )
            raise ImportError(f"homework may use NumPy and the standard library, but not {name}")
        return __import__(name, *arguments, **keywords)

    # Python calls the next three methods to import one of the student's own modules.

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if _is_provided(name) or name.split(".")[0] == "minidecode":
            return None  # so that a student's random.py hides nothing
        stem = str(PurePosixPath(self.path).parent / name.replace(".", "/"))
        paths = {original_name(path): path for path in self.files} | {p: p for p in self.files}
        source = paths.get(f"{stem}.py") or paths.get(f"{stem}/__init__.py")
        is_package = any(path.startswith(f"{stem}/") for path in paths)
        spec = ModuleSpec(name, cast(Loader, self), origin=source, is_package=is_package)
        return spec if source or is_package else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and module.__spec__.origin:
            self.run(module.__spec__.origin, module)


def _is_provided(module: str) -> bool:
    return module == HELPERS or module.split(".")[0] in {"numpy", *sys.stdlib_module_names}
