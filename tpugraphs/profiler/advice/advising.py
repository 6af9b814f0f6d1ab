"""All the advice on one program."""

from dataclasses import replace

import numpy as np

from tpugraphs.profiler.advice.layouts import layout_advice
from tpugraphs.profiler.advice.patterns import pattern_advice
from tpugraphs.profiler.advice.proposals import Advice, Proposal, consistent
from tpugraphs.profiler.advice.resizing import size_advice
from tpugraphs.profiler.advice.rewrites import Subject
from tpugraphs.profiler.config_times import ConfigTimes
from tpugraphs.profiler.op_costs import OpCosts
from tpugraphs.profiler.traces.recordings import Recording

_TIME_IT = (
    "The compiler's own layouts are hard to beat, so time an advised config before you keep it. "
    "`advice[i].config` and --save-config give it."
)


def advice_on(subject: Subject, times: ConfigTimes, peak_bytes: float) -> tuple[list[Advice], list[str]]:
    """The advice, the best first, and the notes on it.

    Args:
        subject: The program under its config, with the timing model's own estimate.
        times: Of its configs.
        peak_bytes: Its peak memory, which limits how far a size can grow.
    """
    program, op_costs = subject.graph.program, subject.op_costs
    layouts = layout_advice(times)
    # What a poor config pads is no reason to change a size.
    is_poor = layouts and subject.config != subject.graph.as_written
    sizes, notes = ([], []) if is_poor else size_advice(program, op_costs, peak_bytes)
    # Sizes and rewrites are priced by the timing model alone, so their times are scaled as the profile's is.
    scale = times.op_costs.seconds / op_costs.seconds
    others = [
        Proposal(replace(found, seconds=found.seconds * scale), sets)
        for found, sets in [*sizes, *pattern_advice(subject)]
    ]
    advice = [
        replace(found, for_one_trip=bool(program.unknown_loops), sources=subject.places.sources(found.nodes))
        for found in consistent([*layouts, *others])
    ]
    return advice, notes + [_TIME_IT] * any(found.config is not None for found in advice)


def on_the_measured_run(advice: list[Advice], op_costs: OpCosts, recording: Recording) -> list[Advice]:
    """The same, priced against the trace's times."""
    whole, savings = recording.program.seconds, [_saved(found, op_costs, recording) for found in advice]
    return consistent(
        Proposal(replace(found, seconds=whole - saved, gain=saved / whole), {})
        for found, saved in zip(advice, savings, strict=True)
        if 0 < saved < whole
    )


def _saved(advice: Advice, op_costs: OpCosts, recording: Recording) -> float:
    """Its kernels lose the estimated share of their measured time, but get no faster than their new estimate."""
    kernels = np.unique(op_costs.kernels.dataflow.fusion[list(advice.nodes)])
    measured = sum(recording.op_seconds.get(node, 0.0) for node in kernels.tolist())
    estimated, saved = float(op_costs.node_seconds[kernels].sum()), op_costs.seconds - advice.seconds
    return saved * measured / estimated if measured > estimated > 0 else saved - (estimated - measured)
