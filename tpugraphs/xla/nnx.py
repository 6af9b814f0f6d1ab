"""Flax NNX objects among a call's arguments.

A training step changes its NNX model and optimizer in place, which JAX does not see. So the objects are packed into
pytrees of arrays before tracing and rebuilt inside the trace, and the arrays that changed are returned as outputs.

Flax is not a dependency. If the user has not imported it there can be no such objects, so it is never imported here.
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

_MODULE_NAME = "flax.nnx"


@functools.partial(jax.tree_util.register_dataclass, data_fields=["state"], meta_fields=["index", "graphdef"])
@dataclass(frozen=True)
class _PackedObject:
    """A pytree that stands in for one NNX object.

    Attributes:
        state: The object's arrays, or None if it has none.
        index: The object's position among those of the call.
        graphdef: The structure of all the call's objects together, since they may share arrays.
    """

    state: Any
    index: int
    graphdef: Any


def _flax_nnx() -> Any:
    return sys.modules[_MODULE_NAME]


def _is_object(value: Any) -> bool:
    return isinstance(value, _flax_nnx().Pytree)


def _is_packed(value: Any) -> bool:
    return isinstance(value, _PackedObject)


def objects_in(tree: Any) -> list[Any]:
    """Find the NNX objects in a pytree.

    Args:
        tree: A call's arguments.

    Returns:
        The outermost NNX objects, in the order of the tree's leaves.
    """
    if _MODULE_NAME not in sys.modules:
        return []
    return [leaf for leaf in jax.tree.leaves(tree, is_leaf=_is_object) if _is_object(leaf)]


def pack(tree: Any) -> tuple[Any, list[Any]]:
    """Replace each NNX object in a pytree by its arrays.

    Args:
        tree: A call's arguments.

    Returns:
        The tree without NNX objects, and the objects that it had.
    """
    objects = objects_in(tree)
    if not objects:
        return tree, []
    graphdef, state = _flax_nnx().split(objects)
    stand_ins = (_PackedObject(state.get(index), index, graphdef) for index in range(len(objects)))
    packed = jax.tree.map(lambda leaf: next(stand_ins) if _is_object(leaf) else leaf, tree, is_leaf=_is_object)
    return packed, objects


def unpack(tree: Any) -> tuple[Any, list[Any]]:
    """Invert `pack`, building new objects.

    Args:
        tree: A tree from `pack`, whose arrays may have become tracers.

    Returns:
        The tree with NNX objects in it, and those objects.
    """
    stand_ins = [leaf for leaf in jax.tree.leaves(tree, is_leaf=_is_packed) if _is_packed(leaf)]
    if not stand_ins:
        return tree, []
    state = _flax_nnx().State({packed.index: packed.state for packed in stand_ins if packed.state is not None})
    objects = _flax_nnx().merge(stand_ins[0].graphdef, state, copy=True)
    unpacked = jax.tree.map(lambda leaf: objects[leaf.index] if _is_packed(leaf) else leaf, tree, is_leaf=_is_packed)
    return unpacked, objects


class StateSnapshot:
    """The arrays that some NNX objects hold now, to tell later which of them have been replaced.

    Args:
        objects: The objects from `pack` or `unpack`. There may be none.
    """

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects
        self._arrays, self._structure = self._flatten()

    def _flatten(self) -> tuple[list[Any], Any]:
        state = _flax_nnx().state(self._objects) if self._objects else ()
        return jax.tree.flatten(state)

    def updates(self) -> dict[int, Any]:
        """Find the arrays that have been replaced since the snapshot.

        Returns:
            The new arrays, by their position in the objects' flattened state.

        Raises:
            InputError: If an object has gained or lost a variable.
        """
        arrays, structure = self._flatten()
        if structure != self._structure:
            raise InputError("it adds or removes variables of an NNX object, as `sow` does: return those values")
        return {position: array for position, array in enumerate(arrays) if array is not self._arrays[position]}

    def write(self, updates: dict[int, Any]) -> None:
        """Update the objects in place.

        Args:
            updates: What `updates` returned for objects of the same structure.
        """
        arrays = [updates.get(position, array) for position, array in enumerate(self._arrays)]
        _flax_nnx().update(self._objects, jax.tree.unflatten(self._structure, arrays))


@contextmanager
def restore_on_error(function: Any) -> Iterator[None]:
    """Restore the NNX objects that a function closes over, if the block raises.

    NNX refuses to change such an object under a trace, but empties it before it refuses.

    Args:
        function: The function that the block traces.
    """
    saved = [(node, dict(vars(node))) for node in _closed_over_objects(function)]
    try:
        yield
    except Exception:
        for node, attributes in saved:
            vars(node).update(attributes)
        raise


def _closed_over_objects(function: Any) -> list[Any]:
    """Return the NNX objects among a function's nonlocal and global variables, and those nested in them."""
    objects = []
    if _MODULE_NAME in sys.modules and inspect.isfunction(function):
        with suppress(ValueError):  # It is raised for a variable that is not bound yet.
            closure = inspect.getclosurevars(function)
            objects = [value for value in (*closure.nonlocals.values(), *closure.globals.values()) if _is_object(value)]
    if not objects:
        return []
    return [node for _, node in _flax_nnx().iter_graph(objects) if _is_object(node)]
