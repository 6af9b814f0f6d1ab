"""A JAX function as a graph, and the same function with a config's layouts forced."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from tpugraphs.errors import InputError, naming
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import TENSORS, Layout, LayoutConfig, NodeLayouts
from tpugraphs.graph.program import Program
from tpugraphs.io.hlo import module_instructions, parse_module, warned_program
from tpugraphs.xla.equations import OPCODE_OF_PRIMITIVE, SITE_TAG, force_layouts, tag_sites

Function = Callable[..., Any]


def apply(function: Function, config: LayoutConfig) -> Function:
    """`function`, jitted, with the config's layouts forced.

    Calling it raises `InputError` if the function, at those arguments' shapes and types, is not the program
    that the config was made for.
    """
    _check_kind(config)

    @functools.wraps(function, updated=())
    def applied(*args: Any) -> Any:
        return Traced(function, args).forced(config)(*args)

    return jax.jit(applied)


class Traced:
    """A function at fixed shapes: its jaxpr, its program, and which equation each forcible node came from."""

    def __init__(self, function: Function, args: Sequence[Any]) -> None:
        self.name: str = getattr(function, "__name__", "function").strip("<>")
        try:
            self.shapes = jax.eval_shape(lambda *values: values, *args)
            self._jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*self.shapes)
            self._results = jax.tree.structure(results)
            tagged, self._equations = tag_sites(self._jaxpr)
            hlo: Any = self._lower(self._callable(tagged)).compiler_ir("hlo")
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            raise InputError(f"{self.name}: JAX cannot trace this for a TPU: {first_line(error)}") from error
        module = parse_module(hlo.as_serialized_hlo_module_proto())
        self.program = warned_program(module)
        self.sites = _match(module, self.program, self._equations)

    def candidates(self, count: int, seed: int) -> LayoutGraph:
        # A vector has one layout, however many dimensions of size 1 a reshape gives it or takes away.
        offered = {
            node
            for node, site in self.sites.items()
            if any(sum(size > 1 for size in shape) > 1 for shape in _shapes(self._equations[site]))
        }
        return draw_candidates(self.name, self.program, count, seed, among=offered)

    def forced(self, config: LayoutConfig) -> Function:
        """The function with this config's layouts, for arguments of the traced shapes."""
        _check_kind(config)
        if config.fingerprint != self.program.fingerprint:
            raise InputError(f"{self.name}: the config was made for another program, or for other shapes or types")
        layouts = {}
        for node, wanted in config.items():
            if wanted != NodeLayouts():
                with naming(f"{self.name}: node {node}"):
                    if node not in self.sites:
                        raise InputError("no single JAX equation makes it, so its layouts cannot be forced")
                    _check_fit(wanted, self._equations[self.sites[node]])
                layouts[self.sites[node]] = wanted
        return self._callable(force_layouts(self._jaxpr, layouts))

    def lowered(self, config: LayoutConfig) -> jax.stages.Lowered:
        """The forced function, lowered for a TPU. That needs neither a TPU nor its compiler."""
        return self._lower(self.forced(config))

    def _callable(self, jaxpr: ClosedJaxpr) -> Function:
        def run(*args: Any) -> Any:
            return jax.tree.unflatten(self._results, jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args)))

        return run

    def _lower(self, function: Function) -> jax.stages.Lowered:
        return jax.jit(function).trace(*self.shapes).lower(lowering_platforms=("tpu",))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def _match(module: Any, program: Program, equations: list[JaxprEqn]) -> dict[int, int]:
    """The site of each node that is the whole of what its equation became, shapes and all."""
    nodes_of_site = defaultdict(list)
    instructions = module_instructions(module)
    for node, instruction in enumerate(instructions):
        if tag := re.search(rf"{SITE_TAG}(\d+)", instruction.metadata.op_name.decode(errors="replace")):
            nodes_of_site[int(tag[1])].append(node)
    assert program.origins is not None
    sites = {}
    for site, (node, *others) in nodes_of_site.items():
        equation = equations[site]
        shapes = [tuple(instructions[it].shape.dimensions) for it in (node, *program.origins[node].operands)]
        same_op = instructions[node].opcode.decode() == OPCODE_OF_PRIMITIVE[equation.primitive.name]
        if not others and same_op and shapes == _shapes(equation):
            sites[node] = site
    return sites


def _shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    tensors: list[Any] = [*equation.outvars, *equation.invars]
    return [tensor.aval.shape for tensor in tensors]


def _check_kind(config: object) -> None:
    if not isinstance(config, LayoutConfig):
        raise InputError(f"expected a layout config, such as graph.config(0), not {type(config).__name__}")


def _check_fit(layouts: NodeLayouts, equation: JaxprEqn) -> None:
    shapes = _shapes(equation)
    for position, layout in enumerate(layouts):
        if isinstance(layout, Layout):
            if position >= len(shapes):
                raise InputError(f"it has no {TENSORS[position]}")
            layout.completed(len(shapes[position]))
