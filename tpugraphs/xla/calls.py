"""A call with keyword, static and mutable arguments, as a pure function from arrays to arrays."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Var

from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.xla import nnx
from tpugraphs.xla.conversion import first_line

Function = Callable[..., Any]
# An argument's position, or its keyword.
Key = int | str
_SCALARS = (bool, int, float, complex, np.generic)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """A leaf that JAX takes as part of the tree's structure, and does not trace."""

    value: Hashable
    kind: type  # as 1 == True == 1.0


def function_name(function: Function) -> str:
    if not callable(function):
        raise wrong_kind("a function", function)
    return getattr(function, "__name__", "function").strip("<>")


def static_keys(function: Function, numbers: int | Sequence[int], names: str | Sequence[str]) -> set[Key]:
    """The arguments that `static_argnums` and `static_argnames` name, however they are passed."""
    keys: set[Key] = set()
    for given in (numbers, names):
        if not isinstance(given, int | str | Collection | None):
            raise wrong_kind("positions or names of static arguments", given)
        keys |= {given} if isinstance(given, int | str) else set(given or ())
    for number, name in enumerate(_parameters(function)):
        if keys & {number, name}:
            keys |= {number, name}
    return keys


def _parameters(function: Function) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


def opened(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Function, tuple, dict]:
    """The same call, with the NNX objects that a `functools.partial` holds among the arguments."""
    if isinstance(function, functools.partial) and nnx.objects_in((function.args, function.keywords)):
        return function.func, (*function.args, *args), {**function.keywords, **kwargs}
    return function, tuple(args), dict(kwargs)


def freeze(argument: Any, scalars: bool) -> Any:
    """The argument with each leaf static that is no array. Python's numbers are so only with `scalars`."""

    def frozen(leaf: Any) -> Any:
        if not is_static(leaf, scalars):
            return leaf
        if not isinstance(leaf, Hashable):
            raise InputError(f"an argument holds a {type(leaf).__name__}, which is neither an array nor hashable")
        return _Static(leaf, type(leaf))

    return jax.tree.map(frozen, argument)


def is_static(leaf: Any, scalars: bool) -> bool:
    if isinstance(leaf, _SCALARS):
        return scalars
    return isinstance(leaf, type) or not (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))


def _thaw(tree: Any) -> Any:
    def is_frozen(leaf: Any) -> bool:
        return isinstance(leaf, _Static)

    return jax.tree.map(lambda leaf: leaf.value if is_frozen(leaf) else leaf, tree, is_leaf=is_frozen)


class Call:
    """A function traced at its arguments. The jaxpr takes `arrays`, and gives the results and the NNX updates.

    An argument's numbers are traced, unless it is among `static` or the function cannot be traced so.
    """

    def __init__(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], static: Collection[Key] = ()
    ) -> None:
        """NNX objects in `args` and `kwargs` must be packed."""
        self._function = function
        # Keywords take the order of the signature, so that a call is one program however it is written.
        names = _parameters(function) + sorted(kwargs)
        self._arguments: dict[Key, Any] = dict(enumerate(args))
        self._arguments |= {name: kwargs[name] for name in sorted(kwargs, key=names.index)}
        needed = {key for key in self._arguments if key in static or key in _from_the_end(static, len(args))}
        if not (error := self._trace(needed)):
            return
        optional = [key for key, argument in self._arguments.items() if key not in needed and _has_scalars(argument)]
        if not optional or (error := self._trace({*needed, *optional})):
            if type(error).__name__ == "TraceContextError":
                raise InputError("it changes an NNX object that it holds itself: pass it as an argument") from error
            raise InputError(f"JAX cannot trace this: {first_line(error)}") from error
        for key in optional:
            if len(self.static - needed) > 1:
                self._trace(self.static - {key})

    def _trace(self, static: set[Key]) -> Exception | None:
        """Trace with these arguments static, and keep the outcome. A failure is returned, and changes nothing."""
        frozen = [freeze(argument, key in static) for key, argument in self._arguments.items()]
        arrays, structure = jax.tree.flatten(frozen)
        if any(isinstance(array, jax.Ref) for array in arrays):
            raise InputError("an argument is a jax.Ref: close over it, or pass its array and return the new one")
        lost: list[str] = []
        try:
            shapes = jax.eval_shape(lambda *values: values, *arrays)
            pure = functools.partial(self._run, structure, lost)
            with nnx.restoring(self._function):
                jaxpr, outputs = jax.make_jaxpr(pure, return_shape=True)(*shapes)
        except InputError:
            raise
        except Exception as error:
            return error
        self.static, self.arrays, self.shapes = static, arrays, shapes
        self._structure: Any = structure
        self.jaxpr: ClosedJaxpr = jaxpr
        self.outputs: Any = jax.tree.structure(outputs)
        self.lost_changes = lost
        return None

    def _run(self, structure: Any, lost: list[str], *arrays: Any) -> tuple[Any, dict[int, Any]]:
        packed = _thaw(jax.tree.unflatten(structure, arrays))
        values, objects = nnx.unpack(packed)
        arguments, snapshot = dict(zip(self._arguments, values, strict=True)), nnx.Snapshot(objects)
        args = [value for key, value in arguments.items() if isinstance(key, int)]
        results = self._function(*args, **{key: value for key, value in arguments.items() if isinstance(key, str)})
        changes = snapshot.changes()
        known = {id(array) for array in (*arrays, *jax.tree.leaves((results, changes)))}
        for key, value in arguments.items():
            if any(isinstance(leaf, jax.core.Tracer) and id(leaf) not in known for leaf in jax.tree.leaves(value)):
                lost.append(repr(key))
        return results, changes

    def computed_outputs(self) -> list[int]:
        """The jaxpr's outputs, without the NNX updates that only hand an array back."""
        results = self.outputs.children()[0].num_leaves
        forwarded = _forwarded(self.jaxpr.jaxpr)
        return [output for output, source in enumerate(forwarded) if output < results or source is None]

    def donated_arrays(self) -> list[int]:
        """The positions in `arrays` of those that the function donates to a `jit`."""
        given_up = {
            variable
            for equation in self.jaxpr.eqns
            for variable, donates in zip(equation.invars, equation.params.get("donated_invars", ()), strict=False)
            if donates and isinstance(variable, Var)
        }
        return [position for position, variable in enumerate(self.jaxpr.jaxpr.invars) if variable in given_up]

    def donated(self) -> list[Key]:
        """The arguments that it donates whole."""
        flags = iter(np.isin(range(len(self.arrays)), self.donated_arrays()))
        counts = [child.num_leaves for child in self._structure.children()]
        by_key = {key: [next(flags) for _ in range(count)] for key, count in zip(self._arguments, counts, strict=True)}
        return [key for key, donates in by_key.items() if donates and all(donates)]


def _from_the_end(static: Collection[Key], count: int) -> set[int]:
    return {count + key for key in static if isinstance(key, int) and key < 0}


def _has_scalars(argument: Any) -> bool:
    return any(isinstance(leaf, _SCALARS) for leaf in jax.tree.leaves(argument))


def _forwarded(jaxpr: Any) -> list[int | None]:
    """For each output, the input that it is, through any `jit`s."""
    sources = {variable: position for position, variable in enumerate(jaxpr.invars)}

    def source(variable: Any) -> int | None:
        return sources.get(variable) if isinstance(variable, Var) else None

    for equation in jaxpr.eqns:
        if equation.primitive.name == "jit":
            for output, position in zip(equation.outvars, _forwarded(equation.params["jaxpr"].jaxpr), strict=True):
                if position is not None and (found := source(equation.invars[position])) is not None:
                    sources[output] = found
    return list(map(source, jaxpr.outvars))
