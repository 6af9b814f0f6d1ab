"""Rewriting the convolutions, dots and reshapes of a jaxpr, wherever they are nested."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.experimental import layout as jax_layout
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from tpugraphs.graph.layouts import Layout, NodeLayouts

OPCODE_OF_PRIMITIVE = {
    "conv_general_dilated": "convolution",
    "dot_general": "dot",
    "reshape": "reshape",
    "squeeze": "reshape",
}
# Their bodies are ordinary XLA code on whole arrays, unlike a Pallas kernel's or a shard_map's.
_ENTERED = frozenset(
    {
        "jit",
        "closed_call",
        "core_call",
        "remat2",
        "custom_jvp_call",
        "custom_vjp_call",
        "scan",
        "while",
        "cond",
    }
)
SITE_TAG = "tpugraphs_site_"


def tag_sites(jaxpr: ClosedJaxpr) -> tuple[ClosedJaxpr, list[JaxprEqn]]:
    """The jaxpr with each site's number in its name, which HLO keeps, and the sites in order."""
    sites = []

    def tag(site: int, equation: JaxprEqn) -> list[JaxprEqn]:
        sites.append(equation)
        source = equation.source_info
        name_stack = source.name_stack.extend(f"{SITE_TAG}{site}")
        return [equation.replace(source_info=source.replace(name_stack=name_stack))]

    return _rewrite(jaxpr, tag), sites


def force_layouts(jaxpr: ClosedJaxpr, layouts: Mapping[int, NodeLayouts]) -> ClosedJaxpr:
    """The jaxpr with layout constraints around these sites."""

    def force(site: int, equation: JaxprEqn) -> list[JaxprEqn]:
        output, *operands = layouts.get(site, NodeLayouts())
        before, after, inputs, results = [], [], list(equation.invars), list(equation.outvars)
        for position, layout in enumerate(operands):
            if isinstance(layout, Layout):
                constrained = Var(inputs[position].aval)
                before.append(_constraint(inputs[position], constrained, layout, equation))
                inputs[position] = constrained
        if isinstance(output, Layout):
            results[0] = Var(results[0].aval)
            after.append(_constraint(results[0], equation.outvars[0], output, equation))
        return [*before, equation.replace(invars=inputs, outvars=results), *after]

    return _rewrite(jaxpr, force)


def _constraint(source: Any, target: Var, layout: Layout, site: JaxprEqn) -> JaxprEqn:
    array = jax.ShapeDtypeStruct(source.aval.shape, source.aval.dtype)
    forced = jax_layout.Layout(major_to_minor=layout.completed(array.ndim).minor_to_major[::-1])
    (equation,) = jax.make_jaxpr(lambda x: jax_layout.with_layout_constraint(x, forced))(array).eqns
    return equation.replace(invars=[source], outvars=[target], source_info=site.source_info)


def _rewrite(top: ClosedJaxpr, replacement: Callable[[int, JaxprEqn], list[JaxprEqn]]) -> ClosedJaxpr:
    """Replace each **site**: an equation that may become a configurable node.

    Sites are numbered as they are met. A function that is called twice is copied, and has its sites twice.
    """
    numbers = itertools.count()

    def visit(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr):
            return ClosedJaxpr(visit(value.jaxpr), value.consts)
        if type(value) is tuple:
            return tuple(map(visit, value))
        if not isinstance(value, Jaxpr):
            return value
        equations = []
        for equation in value.eqns:
            if equation.primitive.name in OPCODE_OF_PRIMITIVE:
                equations += replacement(next(numbers), equation)
            elif equation.primitive.name in _ENTERED:
                equations.append(equation.replace(params={k: visit(v) for k, v in equation.params.items()}))
            else:
                equations.append(equation)
        return value.replace(eqns=equations)

    return visit(top)
