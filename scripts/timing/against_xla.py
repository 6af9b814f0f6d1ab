"""Compare FLOPs and peak memory with XLA's own figures on the CPU: python -m scripts.timing.against_xla

It compiles each program for the CPU, and runs none.
"""

import tpugraphs.xla  # noqa: F401  # Sets JAX's environment.

# isort: split

import argparse

import jax
import numpy as np

from scripts.results.recipes import markdown
from scripts.timing import xla_programs
from scripts.timing.graphs import graph_of
from tpugraphs.analytical.target import HARDWARE
from tpugraphs.profiler.memory.peak import estimate_memory
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.lowering.kernels import Kernels

# By default the CPU's compiler drops the barriers of `jax.checkpoint` and then undoes it, and orders ops for its
# threads. These come nearer to a TPU's, which keeps the barriers and the order that holds least.
WITH_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
FRUGAL = WITH_BARRIERS, WITH_BARRIERS | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def kernels_of(program, *arguments):
    """Return a program's kernels on a v5e.

    Args:
        program: A function, or the text of a module.
        *arguments: The function's arguments.
    """
    graph = graph_of(program, *arguments)
    return Kernels.of(graph, graph.as_written, HARDWARE["v5e"])


def lowered(function, *arguments):
    """Lower a function with JAX.

    Args:
        function: Jitted or not.
        *arguments: The function's arguments.
    """
    return (function if hasattr(function, "lower") else jax.jit(function)).lower(*arguments)


def flops(*program):
    """Return the profiler's count of a program's FLOPs.

    Args:
        *program: A function and its arguments, or the text of a module.
    """
    work = kernels_of(*program).work
    return Counts(*(work.runs @ work.counts)).flops


def unpadded_peak(*program):
    """Return the estimated peak memory in bytes without padding, of which a CPU has none.

    Args:
        *program: A function and its arguments, or the text of a module.
    """
    kernels = kernels_of(*program)
    return estimate_memory(kernels).unpadded_peak(kernels)


def io_bytes(compiled):
    """Return XLA's size of the arguments and results, with aliased buffers counted once.

    Args:
        compiled: A function that JAX has compiled.
    """
    stats = compiled.memory_analysis()
    return stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes


def peak(compiled):
    """Return XLA's peak memory in bytes.

    Args:
        compiled: A function that JAX has compiled.
    """
    return io_bytes(compiled) + compiled.memory_analysis().temp_size_in_bytes


def flops_row(*program):
    """Return XLA's MFLOPs for a program, and the ratios of the FLOPs table.

    Args:
        *program: A function and its arguments.
    """
    written = lowered(*program)
    compiled = written.compile()
    before, after = (stage.cost_analysis()["flops"] for stage in (written, compiled))
    ours = flops(*program), flops(written.as_text()), flops(written.as_text("hlo"))
    ratios = [count / before for count in ours]
    return before / 1e6, [*ratios, flops(compiled.as_text()) / after, after / before]


def memory_row(*program):
    """Return XLA's least peak memory for a program in MB, and the ratios of the memory table.

    Args:
        *program: A function and its arguments.
    """
    written = lowered(*program)
    ours = unpadded_peak(*program)
    default = written.compile()
    frugal = min(peak(written.compile(options)) for options in FRUGAL)
    as_compiled = estimate_memory(kernels_of(default.as_text())).peak
    return frugal / 1e6, [ours / frugal, io_bytes(default) / frugal, ours / peak(default), as_compiled / peak(default)]


def table(programs, row_of, *titles):
    """Format each program's figure and ratios, and then how far the ratios are from 1.

    Args:
        programs: Each function with its arguments, by name.
        row_of: `flops_row` or `memory_row`.
        *titles: The headers of the figure and the ratios.
    """
    rows = {name: row_of(*program) for name, program in programs.items()}
    errors = abs(np.array([ratios for _, ratios in rows.values()]) - 1)
    lines = [[name, f"{figure:,.1f}", *(f"{ratio:.3f}" for ratio in ratios)] for name, (figure, ratios) in rows.items()]
    for name, summary in (("median error", np.median), ("worst error", np.max)):
        lines.append([name, "", *(f"{error:.1%}" for error in summary(errors, axis=0))])
    return markdown(["program", *titles], lines)


def main():
    """Print the tables that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["flops", "memory"])
    only = parser.parse_args().only
    if only != "memory":
        ratios = "`from_jax`", "StableHLO", "HLO", "compiled HLO, over XLA's of that", "XLA's compiled over lowered"
        print(table(xla_programs.FOR_FLOPS, flops_row, "XLA's MFLOPs, lowered", *ratios))
    if only != "flops":
        ratios = "ours", "arguments and results", "ours, over XLA's default", "ours of its compiled HLO, over that"
        for programs in (xla_programs.FOR_MEMORY, xla_programs.HELD_OUT):
            print(table(programs, memory_row, "XLA's MB, frugal", *ratios))


if __name__ == "__main__":
    main()
