"""Flax NNX objects among a call's arguments. A step changes them in place, which JAX does not see.

Flax is no dependency: where the user has not imported it, there are no such objects.
"""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax

from tpugraphs._base.errors import InputError


@functools.partial(jax.tree_util.register_dataclass, data_fields=["state"], meta_fields=["number", "structure"])
@dataclass(frozen=True)
class _Packed:
    """One object's arrays, in the object's place. All the objects share one `structure`, as they can share arrays."""

    state: Any
    number: int
    structure: Any


def objects_in(tree: Any) -> list[Any]:
    if "flax.nnx" not in sys.modules:
        return []
    return list(filter(_is_object, jax.tree.leaves(tree, is_leaf=_is_object)))


def _is_object(value: Any) -> bool:
    return isinstance(value, sys.modules["flax.nnx"].Pytree)


def _is_packed(value: Any) -> bool:
    return isinstance(value, _Packed)


def pack(tree: Any) -> tuple[Any, list[Any]]:
    """The tree with plain data in the place of each object, and the objects."""
    if not (objects := objects_in(tree)):
        return tree, []
    structure, state = sys.modules["flax.nnx"].split(objects)
    packed = (_Packed(state.get(number), number, structure) for number in range(len(objects)))
    return jax.tree.map(lambda leaf: next(packed) if _is_object(leaf) else leaf, tree, is_leaf=_is_object), objects


def unpack(tree: Any) -> tuple[Any, list[Any]]:
    """The inverse of `pack`, with new objects."""
    if not (parts := list(filter(_is_packed, jax.tree.leaves(tree, is_leaf=_is_packed)))):
        return tree, []
    nnx = sys.modules["flax.nnx"]
    state = nnx.State({part.number: part.state for part in parts if part.state is not None})
    objects = nnx.merge(parts[0].structure, state, copy=True)
    restored = jax.tree.map(lambda leaf: objects[leaf.number] if _is_packed(leaf) else leaf, tree, is_leaf=_is_packed)
    return restored, objects


class Snapshot:
    """The arrays of some objects, to tell later which of them have changed."""

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects
        self._arrays, self._structure = self._flatten()

    def _flatten(self) -> tuple[list[Any], Any]:
        return jax.tree.flatten(sys.modules["flax.nnx"].state(self._objects) if self._objects else ())

    def changes(self) -> dict[int, Any]:
        """The new arrays, by position."""
        arrays, structure = self._flatten()
        if structure != self._structure:
            raise InputError("it adds or removes variables of an NNX object, as `sow` does: return those values")
        return {position: new for position, new in enumerate(arrays) if new is not self._arrays[position]}

    def update(self, changes: dict[int, Any]) -> None:
        arrays = [changes.get(position, old) for position, old in enumerate(self._arrays)]
        sys.modules["flax.nnx"].update(self._objects, jax.tree.unflatten(self._structure, arrays))


@contextmanager
def restoring(function: Any) -> Iterator[None]:
    """Mend the objects that a function closes over, if tracing it fails: NNX empties them before it refuses."""
    objects = []
    if "flax.nnx" in sys.modules and inspect.isfunction(function):
        with suppress(ValueError):  # raised for a variable that is not yet bound
            held = inspect.getclosurevars(function)
            objects = list(filter(_is_object, [*held.nonlocals.values(), *held.globals.values()]))
    parts = [part for _, part in sys.modules["flax.nnx"].iter_graph(objects)] if objects else []
    saved = [(part, dict(vars(part))) for part in parts if _is_object(part)]
    try:
        yield
    except Exception:
        for part, attributes in saved:
            vars(part).update(attributes)
        raise
