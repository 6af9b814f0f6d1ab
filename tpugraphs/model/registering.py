"""Giving a user's PyG module a name."""

from torch import nn

from tpugraphs.errors import InputError, check_flags, wrong_kind
from tpugraphs.model import registry
from tpugraphs.nn.custom import wrapping


def register(name: str, cls: type[nn.Module], *, overwrite: bool = False) -> None:
    """Make `cls` the architecture `name`, for layout and for tile.

    Its `forward(batch)` gives one number for each graph of a batch from `pyg.loader`, lower for a faster config.
    Its constructor's arguments are the settings. A class attribute `hops` says how much of a layout graph it
    sees, and is 1 by default. Register it again in each process that loads its runs.
    """
    if not isinstance(name, str):
        raise wrong_kind("a name for the architecture", name)
    if not name.strip() or "+" in name:
        raise InputError(f"an architecture's name is not empty and has no +, which stands for ensembles: {name!r}")
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise wrong_kind(f"a subclass of torch.nn.Module to register as {name!r}", cls)
    check_flags(overwrite=overwrite)
    registry.add(wrapping(name, cls), overwrite)


def path_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__name__}"


def name_of(cls: type) -> str:
    """The name that a class was registered under. One that has none is registered as MODULE:CLASS."""
    for name, architecture in registry.architectures().items():
        if architecture.wraps is cls:
            return name
    register(path_of(cls), cls, overwrite=True)
    return path_of(cls)
