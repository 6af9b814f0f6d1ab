"""A function that runs as it did, with a config's layouts forced."""

import functools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from tpugraphs._base.errors import InputError, naming
from tpugraphs.graph.layouts import LayoutConfig, NodeLayouts
from tpugraphs.xla import nnx
from tpugraphs.xla.calls import Call, Function, Key, freeze, function_name, is_static, opened, static_keys
from tpugraphs.xla.tracing import Traced, check_kind

_COLLECTIVE = re.compile(r" (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(")


def apply(
    function: Function,
    config: LayoutConfig,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> "Applied":
    """`function`, jitted, with the config's layouts forced.

    Calling it raises `InputError` if the function, at those arguments' shapes and types, is not the program
    that the config was made for.
    """
    check_kind(config)
    function_name(function)
    return Applied(function, config, static_keys(function, static_argnums, static_argnames))


@dataclass
class _Plan:
    """How to make the calls whose arguments have one structure and the same Python types."""

    jit: Any  # from a config to the jitted function
    jitted: Any
    frozen: dict[Key, bool]  # the arguments with static leaves, and whether their numbers are among those
    checked: bool = False


class Applied:
    """Called, traced and lowered as a jitted function is. It donates and updates what the function did."""

    def __init__(self, function: Function, config: LayoutConfig, static: set[Key]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._config, self._static = function, config, static
        self._plans: dict[Any, _Plan] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        plan, args, kwargs, objects = self._prepare(args, kwargs)
        if not plan.checked:
            self._warn_of_collectives(plan, args, kwargs)
            plan.checked = True
        if not objects:
            return plan.jitted(*args, **kwargs)
        results, changes = plan.jitted(*args, **kwargs)
        nnx.Snapshot(objects).update(changes)
        return results

    def trace(self, /, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        plan, args, kwargs, _ = self._prepare(args, kwargs)
        return plan.jitted.trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        plan, args, kwargs, objects = self._prepare(args, kwargs)
        shapes = plan.jitted.eval_shape(*args, **kwargs)
        return shapes[0] if objects else shapes

    def clear_cache(self) -> None:
        self._plans.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def _prepare(self, args: tuple, kwargs: dict) -> tuple[_Plan, tuple, dict, list[Any]]:
        """The plan for a call, its arguments as `jit` takes them, and the NNX objects that were among them."""
        function, args, kwargs = opened(self._function, args, kwargs)
        (args, kwargs), objects = nnx.pack((args, kwargs))
        leaves, structure = jax.tree.flatten((args, kwargs))
        signature = structure, tuple(map(type, leaves))
        if signature not in self._plans:
            self._plans[signature] = self._plan(function, args, kwargs, bool(objects))
        plan = self._plans[signature]

        def given(key: Key, argument: Any) -> Any:
            return freeze(argument, plan.frozen[key]) if key in plan.frozen else argument

        args = tuple(given(position, argument) for position, argument in enumerate(args))
        return plan, args, {name: given(name, argument) for name, argument in kwargs.items()}, objects

    def _plan(self, function: Function, args: tuple, kwargs: dict, has_objects: bool) -> _Plan:
        name = function_name(function)
        with naming(name):
            call = Call(function, args, kwargs, self._static)
            if call.lost_changes:
                raise InputError(
                    f"it changes its argument {call.lost_changes[0]} in place, which would be lost: return the new "
                    "values, or pass jax.jit(function) if the change is not meant to be seen outside"
                )
        donated = call.donated()

        def jit(config: LayoutConfig) -> Any:
            def applied(*args: Any, **kwargs: Any) -> Any:
                traced = Traced(function, args, kwargs)
                outputs = traced.forced(config)(*traced.call.arrays)
                results, changes = jax.tree.unflatten(traced.call.outputs, outputs)
                return (results, changes) if has_objects else results

            applied.__name__ = applied.__qualname__ = name
            positions = tuple(key for key in donated if isinstance(key, int))
            keywords = tuple(key for key in donated if isinstance(key, str))
            return jax.jit(applied, donate_argnums=positions, donate_argnames=keywords)

        frozen = {
            key: key in call.static
            for key, argument in (*enumerate(args), *kwargs.items())
            if any(is_static(leaf, key in call.static) for leaf in jax.tree.leaves(argument))
        }
        return _Plan(jit, jit(self._config), frozen)

    def _warn_of_collectives(self, plan: _Plan, args: tuple, kwargs: dict) -> None:
        """Some versions of XLA gather a sharded tensor whole to constrain its layout. Only compiling both tells."""
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs)))
        if traced or jax.device_count() == 1 or set(self._config.values()) <= {NodeLayouts()}:
            return
        forced = plan.jitted.lower(*args, **kwargs)
        if forced.compiler_ir().operation.attributes["mhlo.num_partitions"].value == 1:
            return
        default = plan.jit(LayoutConfig({}, self._config.fingerprint)).lower(*args, **kwargs)
        if added := _collectives(forced) - _collectives(default):
            listed = ", ".join(f"{count} {opcode}" for opcode, count in sorted(added.items()))
            warnings.warn(
                f"{function_name(self._function)}: the forced layouts add collectives between devices ({listed}), "
                "which no prediction counts; time it against the function as it was",
                stacklevel=3,
            )


def _collectives(lowered: jax.stages.Lowered) -> Counter[str]:
    return Counter(_COLLECTIVE.findall(lowered.compile().as_text() or ""))
