"""Importing the user's own architectures, which a stored run never does by itself."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated

from typer import Option

from tpugraphs._base.atomic import as_path
from tpugraphs._base.errors import InputError


def import_module(name: str) -> ModuleType:
    """A module by its name, which may be in the working folder, or by the path of its file."""
    if (folder := _folder_of(name)) not in sys.path[:1]:
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(Path(name).stem if name.endswith(".py") else name)
    except Exception as error:
        raise InputError(f"{name}: it cannot be imported ({type(error).__name__}: {error})") from None


def _folder_of(name: str) -> str:
    return str((as_path(name).parent if name.endswith(".py") else Path()).absolute())


@contextmanager
def imported_apart(name: str) -> Iterator[None]:
    """Afterwards, forget this module and those from its folder, as another version of them has the same names."""
    path, known, folder = list(sys.path), set(sys.modules), Path(_folder_of(name))
    try:
        yield
    finally:
        sys.path[:] = path
        for module in sys.modules.keys() - known:
            top = module.partition(".")[0]
            if top != "tpugraphs" and ((folder / top).is_dir() or (folder / f"{top}.py").is_file()):
                del sys.modules[module]


def import_architectures(names: list[str] | None) -> list[str] | None:
    """Import each module, and register its torch modules under the names that `--arch MODULE:CLASS` gives them."""
    for name in names or ():
        from torch import nn

        from tpugraphs.model.registry import path_of, register

        module = import_module(name if name.endswith(".py") else name.rpartition(":")[0] or name)
        for value in list(vars(module).values()):
            is_network = isinstance(value, type) and issubclass(value, nn.Module)
            if is_network and not value.__module__.startswith(("torch.", "torch_geometric.")):
                # A class that was trained in a script of its own was then in the module __main__.
                for path in (path_of(value), f"__main__:{value.__name__}"):
                    register(path, value, overwrite=True)
    return names


# A command only lists this among its options. The modules are imported while the command line is parsed.
Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        callback=import_architectures,
        help="A module or a .py file that defines or registers a run's own architecture.",
    ),
]


def architecture(arch: str | None) -> str | type | None:
    """What `--arch` stands for: a name, or the class that MODULE:CLASS names."""
    if arch is None or ":" not in arch:
        return arch
    module, _, name = arch.rpartition(":")
    if not isinstance(found := getattr(import_module(module), name, None), type):
        raise InputError(f"{arch}: {module} has no class {name}")
    return found
