"""Rewriting a jaxpr so that JAX can lower it for a device that the machine does not have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, subjaxprs

from tpugraphs.xla.equations import map_bodies, map_equations

_CALLBACKS = frozenset({"debug_print", "debug_callback", "pure_callback", "io_callback"})


def make_portable(jaxpr: ClosedJaxpr) -> ClosedJaxpr:
    """Remove the host callbacks and the platform checks from a jaxpr.

    A callback without outputs, such as a print, is dropped. One with outputs becomes a custom call of the same shapes.
    An exported function is accepted as it is, whichever platform it was exported for.

    Args:
        jaxpr: A traced function.

    Returns:
        A jaxpr that is fit to be lowered and read, but not to be executed.
    """
    if not _needs_device(jaxpr.jaxpr):
        return jaxpr
    return map_equations(jaxpr, _portable_equations, _without_callback_effects)


def _needs_device(jaxpr: Jaxpr) -> bool:
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return bool(names & {*_CALLBACKS, "call_exported"}) or any(map(_needs_device, subjaxprs(jaxpr)))


def _portable_equations(equation: JaxprEqn) -> list[JaxprEqn]:
    if equation.primitive.name == "call_exported":
        return [_without_platform_check(equation)]
    if equation.primitive.name in _CALLBACKS:
        return [_as_custom_call(equation)] if equation.outvars else []
    equation = map_bodies(equation, _portable_equations, _without_callback_effects)
    return [_without_callback_effects(equation)]


def _without_platform_check(call: JaxprEqn) -> JaxprEqn:
    exported = call.params["exported"]
    disabled = (*exported.disabled_safety_checks, jax.export.DisabledSafetyCheck.platform())
    return call.replace(params={**call.params, "exported": replace(exported, disabled_safety_checks=disabled)})


def _as_custom_call(callback: JaxprEqn) -> JaxprEqn:
    custom_call = jax.ffi.ffi_call("host_callback", _shape_structs(callback.outvars))
    (equation,) = jax.make_jaxpr(custom_call)(*_shape_structs(callback.invars)).eqns
    return equation.replace(invars=callback.invars, outvars=callback.outvars, source_info=callback.source_info)


def _shape_structs(variables: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype) for variable in variables]


def _without_callback_effects(owner: Any) -> Any:
    """Return a jaxpr or an equation that no longer declares the effects of callbacks."""
    effects = {effect for effect in owner.effects if not type(effect).__name__.endswith(("DebugEffect", "IOEffect"))}
    return owner if len(effects) == len(owner.effects) else owner.replace(effects=effects)
