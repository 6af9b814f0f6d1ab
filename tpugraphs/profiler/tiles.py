"""The profile of one kernel under a tile config."""

from dataclasses import replace

import numpy as np

from tpugraphs._base.display import byte_count, counted
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph.graphs import TileGraph
from tpugraphs.graph.opcodes import opcode_mask
from tpugraphs.graph.program import Program
from tpugraphs.graph.tiles import TileConfig
from tpugraphs.profiler.advice.proposals import LEAST_GAIN, listed_advice
from tpugraphs.profiler.caveats import kernel_caveats
from tpugraphs.profiler.costs import Cost, names
from tpugraphs.profiler.places import Places
from tpugraphs.profiler.result import Profile
from tpugraphs.profiler.timing.hardware import Hardware
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.ops import Ops, Shapes


def kernel_profile(graph: TileGraph, config: TileConfig, setting: str, hardware: Hardware) -> Profile:
    """A kernel is one fused op, which the tile model prices. It is named after its convolution, if it has one."""
    target = hardware.target
    rows = np.vstack([graph.config_feat, config.encode()])
    time = KernelTime.of(replace(graph, config_feat=rows, config_runtime=np.zeros(len(rows), dtype=np.int64)), target)
    terms = {name: float(seconds[-1]) for name, seconds in time.terms.items()}
    convolutions = np.flatnonzero(opcode_mask("convolution")[graph.program.node_opcode])
    naming = np.append(convolutions, graph.num_nodes - 1)[:1]
    (name,) = zip(*names(places := Places(graph.program), naming), strict=True)
    padded_share = time.padding_bytes / max(time.traffic.stored_bytes, 1)
    kernel = Cost(
        *name,
        memory_seconds=terms["memory"] + terms["short transfers"],
        matrix_seconds=terms["matrix unit"] + terms["filter loads"],
        vector_seconds=terms["vector work"],
        copy_seconds=0.0,
        overhead_seconds=terms["launch"] + terms["iterations"],
        padding_bytes=padded_share * float(time.traffic.moved_bytes[-1]),
        memory_padding_seconds=padded_share * terms["memory"],
        matrix_padding_seconds=0.0,
        flops=_flops(graph.program, hardware),
        bytes_moved=float(time.traffic.moved_bytes[-1]),
    )
    listed = time.seconds[:-1]
    best = int(listed.argmin())
    advice = listed_advice(graph.config(best), best, graph.default_config, float(listed[best]), kernel.seconds)
    notes = [
        f"Its tiles take {counted(round(time.tiling.iterations[-1]), 'iteration')}, fetch "
        f"{byte_count(time.refetched_bytes[-1])} more than once, and overhang the tensors' edges by "
        f"{byte_count(time.ragged_bytes[-1])}.",
        "A kernel's padding comes from its layouts and sizes, which no tile config changes.",
        *kernel_caveats(target),
    ]
    return Profile(
        graph.name,
        setting,
        hardware,
        places,
        [kernel],
        [advice] * (advice.gain >= LEAST_GAIN),
        notes,
        peak_flops=target.flops_per_second,
        peak_bytes=float(time.traffic.stored_bytes),
        terms=terms,
    )


def _flops(program: Program, hardware: Hardware) -> float:
    """No layout bears on them."""
    shapes = Shapes.of(DataflowGraph.of(program), hardware)
    return float(Ops.of(shapes, np.zeros(len(program), dtype=np.int64), {}).counted("flops").sum())
