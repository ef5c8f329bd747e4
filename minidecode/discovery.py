"""Find what the files of a package declare, so that a new file needs no entry in any list."""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType


def modules_with(attribute: str, package: str) -> list[ModuleType]:
    """The modules of a package that define `attribute`, in alphabetical order."""
    names = sorted(module.name for module in iter_modules(import_module(package).__path__))
    modules = [import_module(f"{package}.{name}") for name in names]
    return [module for module in modules if hasattr(module, attribute)]
