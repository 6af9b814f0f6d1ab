"""A JAX function as a graph, and the same function with a config's layouts forced."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, RankingWarning, naming
from tpugraphs.data.hlo.module import module_instructions, module_program, warn_of_unknowns
from tpugraphs.graph.candidates import configurable_nodes, draw_candidates
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import TENSORS, Layout, LayoutConfig, NodeLayouts
from tpugraphs.graph.program import Program
from tpugraphs.xla import nnx
from tpugraphs.xla.calls import Call, Function, Key, function_name, opened
from tpugraphs.xla.conversion import bytecode, first_line, hlo_module
from tpugraphs.xla.equations import (
    CLOSED_TAG,
    OPCODE_OF_PRIMITIVE,
    SITE_TAG,
    for_any_device,
    force_layouts,
    tag_sites,
)
from tpugraphs.xla.sharding import ANNOTATIONS, device_program, with_input_shardings

# JAX keeps 10 frames of a stack, which a few nested Flax calls fill before the user's line.
_FRAMES = 50
_PLACES = {"shard_map": "a shard_map or pmap", "call_exported": "an exported call", "xla_pmap": "a pmap"}


class Traced:
    """A function at fixed shapes: its jaxpr, its program, and which equation each forcible node came from.

    `program` is the one written, with the shapes of all devices together.
    """

    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        static: Collection[Key] = (),
    ) -> None:
        function, args, kwargs = opened(function, args, kwargs or {})
        self.name = function_name(function)
        with naming(self.name):
            (args, kwargs), _ = nnx.pack((args, kwargs))
            self.call = Call(function, args, kwargs, static)
            self._tagged, self._equations = tag_sites(self.call.jaxpr)
            self._code = bytecode(self._lower(self._tagged, self.call.shapes, self.call.donated_arrays()).compiler_ir())
            self._module = hlo_module(self._code)
        self.program = replace(module_program(self._module), jax_version=jax.__version__)
        self.sites = _match(self._module, self.program, self._equations)

    def candidates(self, count: int, seed: int) -> LayoutGraph:
        """The graph that one device runs."""
        warn_of_unknowns(self._module)
        self._warn_of_unoffered()
        # A vector has one layout, however many dimensions of size 1 a reshape gives it or takes away.
        offered = {
            node
            for node, site in self.sites.items()
            if any(sum(size > 1 for size in shape) > 1 for shape in _shapes(self._equations[site]))
        }
        # Drawn for the program as written, the knobs and the configs' numbers are the same on any mesh.
        graph = draw_candidates(self.name, self.program, count, seed, among=offered)
        return replace(graph, program=device_program(self._module, self.program, self._sharded_code()))

    def _sharded_code(self) -> bytes:
        """The program with its arguments' shardings, which tracing drops where a mesh's axes are automatic."""
        shapes = list(self.call.shapes)
        for position, array in enumerate(self.call.arrays):
            sharding = None if isinstance(array, jax.core.Tracer) else getattr(array, "sharding", None)
            if sharding is not None and sharding.num_devices > 1 and shapes[position].sharding is None:
                shapes[position] = shapes[position].update(sharding=sharding)
        if shapes == list(self.call.shapes):
            return self._code
        with naming(self.name):
            return with_input_shardings(self._code, bytecode(self._lower(self._tagged, shapes).compiler_ir()))

    def _warn_of_unoffered(self) -> None:
        reasons, instructions = Counter[str](), module_instructions(self._module)
        for node in configurable_nodes(self.program).keys() - self.sites.keys():
            if instructions[node].opcode != b"reshape":
                place = re.search(rf"{CLOSED_TAG}(\w+)", instructions[node].metadata.op_name.decode(errors="replace"))
                inside = place and f"inside {_PLACES.get(place[1], place[1])}"
                reasons[inside or "where one JAX equation becomes several ops, as in an unrolled scan"] += 1
        if reasons:
            listed = "; ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
            warnings.warn(
                f"{self.name}: layouts cannot be forced on {counted(reasons.total(), 'convolution or dot node')}, "
                f"so no config sets them: {listed}",
                RankingWarning,
                stacklevel=4,
            )

    def forced(self, config: LayoutConfig) -> Function:
        """From the call's arrays to its outputs, with this config's layouts."""
        return jaxpr_as_fun(self._forced(config))

    def lowered(self, config: LayoutConfig) -> jax.stages.Lowered:
        """The forced function, lowered for a TPU. That needs neither a TPU nor its compiler."""
        return self._lower(self._forced(config), self.call.shapes)

    def _forced(self, config: LayoutConfig) -> ClosedJaxpr:
        check_kind(config)
        if config.fingerprint != self.program.fingerprint:
            cause = self.program.mismatch(config.jax_version)
            raise InputError(f"{self.name}: the config was made for another program{cause}")
        layouts = {}
        for node, wanted in config.items():
            if wanted != NodeLayouts():
                with naming(f"{self.name}: node {node}"):
                    if node not in self.sites:
                        raise InputError("no single JAX equation makes it, so its layouts cannot be forced")
                    _check_fit(wanted, self._equations[self.sites[node]])
                layouts[self.sites[node]] = wanted
        # JAX hands a result back in the layout that was forced on it, and later ops then misread it. An inner `jit`
        # hides that layout, so results keep the default one, which the next step of a training loop expects too.
        return jax.make_jaxpr(jax.jit(jaxpr_as_fun(force_layouts(self.call.jaxpr, layouts))))(*self.call.shapes)

    def _lower(self, jaxpr: ClosedJaxpr, shapes: Sequence[Any], donated: Sequence[int] = ()) -> jax.stages.Lowered:
        evaluate, wanted = jaxpr_as_fun(for_any_device(jaxpr)), self.call.computed_outputs()

        def run(*arrays: Any) -> list[Any]:
            outputs = evaluate(*arrays)
            return [outputs[output] for output in wanted]

        frames = jax.config.jax_traceback_in_locations_limit  # type: ignore[attr-defined]
        jax.config.update("jax_traceback_in_locations_limit", _FRAMES)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Some donated buffers were not usable")
                return jax.jit(run, donate_argnums=donated).trace(*shapes).lower(lowering_platforms=("tpu",))
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            raise InputError(f"JAX cannot trace this for a TPU: {first_line(error)}") from error
        finally:
            jax.config.update("jax_traceback_in_locations_limit", frames)


def _match(module: Any, program: Program, equations: list[JaxprEqn]) -> dict[int, int]:
    """The site of each node that is the whole of what its equation became, shapes and all."""
    nodes_of_site = defaultdict(list)
    instructions = module_instructions(module)
    for node, instruction in enumerate(instructions):
        tag = re.search(rf"{SITE_TAG}(\d+)", instruction.metadata.op_name.decode(errors="replace"))
        if tag and instruction.custom_call_target not in ANNOTATIONS:
            nodes_of_site[int(tag[1])].append(node)
    assert program.origins is not None
    sites = {}
    for site, (node, *others) in nodes_of_site.items():
        equation = equations[site]
        shapes = [tuple(instructions[holder].shape.dimensions) for holder in (node, *program.origins[node].operands)]
        same_op = instructions[node].opcode.decode() == OPCODE_OF_PRIMITIVE[equation.primitive.name]
        if not others and same_op and shapes == _shapes(equation):
            sites[node] = site
    return sites


def _shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    tensors: list[Any] = [*equation.outvars, *equation.invars]
    return [tensor.aval.shape for tensor in tensors]


def check_kind(config: object) -> None:
    if not isinstance(config, LayoutConfig):
        raise InputError(f"expected a layout config, such as graph.config(0), not {type(config).__name__}")


def _check_fit(layouts: NodeLayouts, equation: JaxprEqn) -> None:
    shapes = _shapes(equation)
    for position, layout in enumerate(layouts):
        if isinstance(layout, Layout):
            if position >= len(shapes):
                raise InputError(f"it has no {TENSORS[position]}")
            layout.completed(len(shapes[position]))
