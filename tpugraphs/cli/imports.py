"""Importing the user's own architectures, which a stored run never does by itself."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated

from typer import Option

from tpugraphs.errors import InputError
from tpugraphs.io.atomic import as_path


def import_module(name: str) -> ModuleType:
    """A module by its name, which may be in the working folder, or by the path of its file."""
    is_file = name.endswith(".py")
    folder = str((as_path(name).parent if is_file else Path()).absolute())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(Path(name).stem if is_file else name)
    except Exception as error:
        raise InputError(f"{name}: it cannot be imported ({type(error).__name__}: {error})") from None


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
