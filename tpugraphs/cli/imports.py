"""Importing the user's Python modules. Loading a saved run never imports code, so the command line must name it."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated

from typer import Option

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import as_path


def import_module(name: str) -> ModuleType:
    """Import a user's module, and put its folder first on `sys.path`.

    Args:
        name: The path of a .py file, or the name of a module that is installed or in the working folder.

    Returns:
        The imported module.

    Raises:
        InputError: If the import fails for any reason.
    """
    folder = _search_folder(name)
    if folder not in sys.path[:1]:
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(Path(name).stem if name.endswith(".py") else name)
    except Exception as error:
        raise InputError(f"{name}: it cannot be imported ({type(error).__name__}: {error})") from None


@contextmanager
def isolated_import(name: str) -> Iterator[None]:
    """Undo the import of a user's module on exit, so that another version with the same name can be imported.

    Args:
        name: The module that the block imports, as for `import_module`. Other modules that the block imports from the
            same folder are forgotten too.

    Yields:
        Nothing.
    """
    original_path = list(sys.path)
    original_modules = set(sys.modules)
    folder = Path(_search_folder(name))
    try:
        yield
    finally:
        sys.path[:] = original_path
        for module in sys.modules.keys() - original_modules:
            package = module.partition(".")[0]
            is_from_folder = (folder / package).is_dir() or (folder / f"{package}.py").is_file()
            if is_from_folder and package != "tpugraphs":
                del sys.modules[module]


def parse_architecture(arch: str | None) -> str | type | None:
    """Interpret the value of `--arch`.

    Args:
        arch: The name of a registered architecture, "MODULE:CLASS", or None for the default.

    Returns:
        The class that "MODULE:CLASS" names, and any other value unchanged.

    Raises:
        InputError: If the module cannot be imported, or has no such class.
    """
    if arch is None or ":" not in arch:
        return arch
    module, _, name = arch.rpartition(":")
    cls = getattr(import_module(module), name, None)
    if not isinstance(cls, type):
        raise InputError(f"{arch}: {module} has no class {name}")
    return cls


def _search_folder(name: str) -> str:
    """Return the folder to put on `sys.path`: a file's parent, or else the working folder."""
    folder = as_path(name).parent if name.endswith(".py") else Path()
    return str(folder.absolute())


def _import_architectures(names: list[str] | None) -> list[str] | None:
    """Import the modules of `--import`, each of which may also be written as "MODULE:CLASS"."""
    for name in names or ():
        module_name = name
        if not name.endswith(".py"):
            module_name = name.rpartition(":")[0] or name
        _register_networks(import_module(module_name))
    return names


def _register_networks(module: ModuleType) -> None:
    """Register a module's `nn.Module` classes under the names that `--arch MODULE:CLASS` gives them."""
    from torch import nn

    from tpugraphs.model.registry import path_of, register

    for value in list(vars(module).values()):
        is_network = isinstance(value, type) and issubclass(value, nn.Module)
        if is_network and not value.__module__.startswith(("torch.", "torch_geometric.")):
            register(path_of(value), value, overwrite=True)
            # A class that was trained by running its file as a script was saved as part of `__main__`.
            register(f"__main__:{value.__name__}", value, overwrite=True)


# A command only has to list this option. Its callback imports the modules while the command line is parsed.
ImportsOption = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        callback=_import_architectures,
        help="A module or a .py file that defines or registers a run's custom architecture.",
    ),
]
