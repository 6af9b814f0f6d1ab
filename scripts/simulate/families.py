"""Families of near-twin programs, whose simulated runtimes follow rules that no feature states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scripts.simulate.graphs import Builder, chain_knobs, is_dot
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.analytical import AnalyticalScorer

_OPS = ("add", "multiply", "tanh", "maximum", "negate", "exponential")
# Batch sizes to train on, and others to evaluate on, so that no program is on both sides.
BATCHES = (24, 32, 64, 100, 128, 256, 384, 512)
OTHER_BATCHES = (16, 48, 80, 96, 160, 192, 320, 640)
_WIDENINGS = (1, 1, 2)
_STAGES = 3
# How much of the analytical model's slowdown is real.
_ANALYTICAL = 0.2
# As shares of a node's part of the runtime.
_BY_CONSUMER = 0.5
_BY_PRODUCER = 0.15
_DISAGREEMENT = 0.05
_RAGGED = 0.25
_HANDOVER = 0.1
_QUIRK = 0.02
# The least and the most by which repeats of one config differ in the five real graphs, in log runtime.
_NOISES = (3e-6, 5e-4)


@dataclass(frozen=True)
class Size:
    nodes: int
    configurable: int
    knobs: int
    configs: int


@dataclass(frozen=True)
class _Chain:
    """Arrays with an entry for each configurable node."""

    program: Program
    node_ids: np.ndarray
    producer: np.ndarray  # the op before it, by its index in `_OPS`
    consumer: np.ndarray
    contracted: np.ndarray  # 0 for a reshape
    share: np.ndarray  # of the work

    @classmethod
    def of(cls, family: int, twin: int, size: Size, batches: Sequence[int]) -> "_Chain":
        """A family has one block of `size.knobs` nodes, which repeats and widens. A twin has its own batch size."""
        block = np.random.default_rng([family, 4])
        own = np.random.default_rng([family, twin, 5])
        widths = block.integers(2, 24, size.knobs) * block.choice([24, 64], size.knobs) * own.choice(_WIDENINGS)
        knob = np.arange(size.configurable) % size.knobs
        producer, consumer = block.integers(len(_OPS), size=(2, size.knobs))[:, knob]
        builder = Builder()
        batch = int(own.choice(batches))
        width = 256
        last = builder.add("parameter", (batch, width))
        node_ids = []
        contracted = []
        work = []
        for position in range(size.configurable):
            last = builder.add(_OPS[producer[position]], (batch, width), last)
            contracted.append(width if is_dot(knob[position]) else 0)
            if contracted[-1]:
                width = int(widths[knob[position]]) * (1 + position * _STAGES // size.configurable)
                last = builder.add("dot", (batch, width), last, builder.add("parameter", (contracted[-1], width)))
            else:
                last = builder.add("reshape", (batch, width), last)
            node_ids.append(last)
            work.append(width * max(contracted[-1], 128))
            last = builder.add(_OPS[consumer[position]], (batch, width), last)
            while len(builder.rows) < size.nodes * len(node_ids) / size.configurable:
                last = builder.add("subtract", (batch, width), last)
        arrays = map(np.array, (node_ids, producer, consumer, contracted, np.divide(work, sum(work))))
        return cls(builder.program(), *arrays)


def _slowdowns(chain: _Chain, knobs: Knobs, family: int) -> np.ndarray:
    """Each config's cost by six rules. A forced layout is either like row-major, or reversed.

    An output should be reversed just if certain ops read it, and an input just if certain ops make it. An input and
    a kernel should agree, and so should an output and the next node's input. A reversed kernel is slow where its
    rows do not fill the lanes. And each option has a cost that only its own family can tell.
    """
    node = knobs.choice_owners
    output, operand, kernel = (knobs.slots[:, ::MAX_RANK] == 0).T
    quirks = np.random.default_rng([family, 6]).exponential(_QUIRK, knobs.option_counts.sum())
    by_choice = (
        _BY_CONSUMER * (output != (chain.consumer[node] < 2))
        + _BY_PRODUCER * (operand != (chain.producer[node] % 3 == 0))
        + _DISAGREEMENT * (operand != kernel) * (chain.contracted[node] > 0)
        + _RAGGED * kernel * (chain.contracted[node] % 128 > 0)
        + quirks[knobs.choice_options]
    )
    by_option = np.bincount(knobs.choice_options, by_choice * chain.share[node])
    total = by_option[knobs.option_starts + knobs.options].sum(axis=1)
    # The first nodes stand for their knobs, and the last knob hands over to the first.
    choices = knobs.choice_starts[: len(knobs)] + knobs.options
    handovers = np.roll(output[choices], 1, axis=1) != operand[choices]
    return total + _HANDOVER * handovers @ np.bincount(knobs.knob_of_node[1:], chain.share[1:], len(knobs))


def family_graph(family: int, twin: int, size: Size, drift: float, batches: Sequence[int]) -> LayoutGraph:
    """Generate one program of a family, with simulated runtimes. Graphs of one size and drift have the same configs.

    Args:
        family: The seed of the block that the family's programs share.
        twin: The seed of this program's batch size and widths.
        size: The graph's size.
        drift: The fraction of configs in which a knob's option is drawn at random. In the others it is the first.
        batches: The batch sizes to choose from.
    """
    chain = _Chain.of(family, twin, size, batches)
    knobs = chain_knobs(chain.node_ids, size.knobs, size.configs, drift, seed=0)
    fields = {"name": f"family{family}.{twin}", "program": chain.program, "knobs": knobs, "label_source": "simulated"}
    analytical = AnalyticalScorer().score(LayoutGraph(**fields, config_runtime=np.zeros(size.configs, dtype=np.int64)))
    times = 1 + _ANALYTICAL * np.expm1(analytical - analytical.min()) + _slowdowns(chain, knobs, family)
    random = np.random.default_rng([family, twin, 7, round(100 * drift)])
    noise = random.normal(0, np.exp(random.uniform(*np.log(_NOISES))), size.configs)
    return LayoutGraph(**fields, config_runtime=(1e8 * times * np.exp(noise)).astype(np.int64))
