"""Error analysis for layout models: each option's measured effect on the runtime, beside the predicted effect."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import override

from tpugraphs._base.display import Table, TableDisplay
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.graph.graphs import LABEL_SOURCES

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_PRINTED_KNOBS = 20
_NOTES = (
    "Effects are in log runtime: 0.05 is about 5% slower than the reference. A positive miss is a cost overlooked.",
    "The reference is the compiler's default where that is known, and else the most common option.",
    "Layouts are those of the knob's first node. The effect of an option that few configs have is noisy.",
)


@dataclass(frozen=True)
class OptionEffect:
    """The effect of choosing one option in place of its knob's reference option.

    Effects are in log runtime: 0.05 is about 5% slower.

    Attributes:
        graph: The graph's name.
        collection: The graph's collection.
        label_source: Where the runtimes come from: "measured", "estimated" or "simulated".
        knob: The knob's index in the graph.
        option: The option's index within the knob.
        nodes: The ids of the nodes that the knob sets.
        ops: The opcode of each of those nodes.
        layouts: What the option sets at the first node, as text.
        reference: What the reference option sets there. It is the compiler's default if that is known, and else the
            most common option.
        configs: How many configs have the option. With few, `measured` is noisy.
        measured: The effect fitted to the runtimes.
        predicted: The effect fitted to the model's scores.
        miss: `measured` minus `predicted`. It is positive for a cost that the model overlooks.
    """

    graph: str
    collection: str
    label_source: str
    knob: int
    option: int
    nodes: list[int]
    ops: list[str]
    layouts: str
    reference: str
    configs: int
    measured: float
    predicted: float
    miss: float


@dataclass(frozen=True)
class OpcodeEffect:
    """The effects of all options on one opcode, summed, in log runtime.

    If a knob's nodes have several opcodes, each opcode takes a share in proportion to its number of nodes.

    Attributes:
        opcode: A name such as "dot".
        label_source: Where the runtimes come from. Different sources are summed separately.
        graphs: How many graphs contribute.
        options: How many options contribute.
        measured: The sum of the measured effects.
        predicted: The sum of the predicted effects.
        miss: The sum of the absolute misses, so that they do not cancel.
    """

    opcode: str
    label_source: str
    graphs: int
    options: int
    measured: float
    predicted: float
    miss: float


def fit_effects(sample: OptionSample, graph: str, collection: str, label_source: str) -> Iterator[OptionEffect]:
    """Fit the effects of one graph's options.

    Args:
        sample: The graph's sampled configs, with their runtimes and scores.
        graph: The graph's name, to label the effects.
        collection: The graph's collection, likewise.
        label_source: Where its runtimes come from, likewise.

    Yields:
        An effect for each option that some config has, except the reference options.
    """
    if not len(sample.knobs):
        return
    measured, predicted = sample.fit()
    for knob, (start, count) in enumerate(zip(sample.knobs.option_starts, sample.knobs.option_counts, strict=True)):
        reference = sample.references[knob]
        nodes = sample.nodes(knob)
        ops = sample.ops(knob)
        for option in np.flatnonzero(sample.counts[start : start + count]).tolist():
            if option == reference:
                continue
            column = start + option
            yield OptionEffect(
                graph=graph,
                collection=collection,
                label_source=label_source,
                knob=knob,
                option=option,
                nodes=nodes,
                ops=ops,
                layouts=str(sample.layouts(knob, option)),
                reference=str(sample.layouts(knob, reference)),
                configs=int(sample.counts[column]),
                measured=float(measured[column]),
                predicted=float(predicted[column]),
                miss=float(measured[column] - predicted[column]),
            )


@dataclass(frozen=True, repr=False)
class OptionEffects(TableDisplay):
    """The measured and predicted effects of the layout options in a report. It prints the worst misses.

    The effects come from a robust regression on all of a graph's options at once, which assumes that they add up.
    Options that only occur together share their effect.

    Attributes:
        options: One row for each option of each graph, largest absolute miss first.
    """

    options: list[OptionEffect]

    @property
    def by_opcode(self) -> list[OpcodeEffect]:
        """The effects summed for each opcode, largest miss first."""
        weighted_effects: dict[tuple[str, str], list[tuple[float, OptionEffect]]] = {}
        for effect in self.options:
            for opcode, node_count in Counter(effect.ops).items():
                share = node_count / len(effect.ops)
                weighted_effects.setdefault((opcode, effect.label_source), []).append((share, effect))
        totals = [
            OpcodeEffect(
                opcode=opcode,
                label_source=label_source,
                graphs=len({(effect.collection, effect.graph) for _, effect in effects}),
                options=len(effects),
                measured=sum(share * effect.measured for share, effect in effects),
                predicted=sum(share * effect.predicted for share, effect in effects),
                miss=sum(share * abs(effect.miss) for share, effect in effects),
            )
            for (opcode, label_source), effects in weighted_effects.items()
        ]
        return sorted(totals, key=lambda total: -total.miss)

    def to_dict(self) -> dict[str, Any]:
        """Return `options` and `by_opcode` as built-in types."""
        return {"options": list(map(asdict, self.options)), "by_opcode": list(map(asdict, self.by_opcode))}

    def to_arrow(self) -> "pa.Table":
        """Return an Arrow table with one row for each option."""
        import pyarrow as pa

        names = [field.name for field in fields(OptionEffect)]
        return pa.table({name: [getattr(effect, name) for effect in self.options] for name in names})

    @override
    def _tables(self) -> list[Table]:
        tables = []
        for label_source in dict.fromkeys(effect.label_source for effect in self.options):
            tables.append(self._worst_misses_table(label_source))
            tables.append(self._opcode_table(label_source))
        return tables or [Table("No layout graph here has options to compare.")]

    def _worst_misses_table(self, label_source: str) -> Table:
        worst_by_knob: dict[tuple[str, str, int], OptionEffect] = {}
        for effect in self.options:
            if effect.label_source == label_source:
                worst_by_knob.setdefault((effect.collection, effect.graph, effect.knob), effect)
        lines = [_effect_line(effect) for effect in list(worst_by_knob.values())[:_MAX_PRINTED_KNOBS]]
        title = f"Each knob's worst miss, {len(lines)} of {len(worst_by_knob):,}, labels {LABEL_SOURCES[label_source]}"
        headers = ("graph", "nodes", "ops", "option", "reference", "configs", "measured", "predicted", "miss")
        return Table(title, headers, lines, _NOTES)

    def _opcode_table(self, label_source: str) -> Table:
        lines = [
            (row.opcode, row.graphs, row.options, f"{row.measured:+z.3f}", f"{row.predicted:+z.3f}", f"{row.miss:.3f}")
            for row in self.by_opcode
            if row.label_source == label_source
        ]
        headers = ("opcode", "graphs", "options", "measured", "predicted", "size of the misses")
        return Table("All options, summed by opcode", headers, lines)


def _effect_line(effect: OptionEffect) -> tuple[str, ...]:
    nodes = str(effect.nodes[0])
    if len(effect.nodes) > 1:
        nodes += f" and {len(effect.nodes) - 1} more"
    return (
        effect.graph,
        nodes,
        ", ".join(dict.fromkeys(effect.ops)),
        effect.layouts,
        effect.reference,
        f"{effect.configs:,}",
        f"{effect.measured:+z.3f}",
        f"{effect.predicted:+z.3f}",
        f"{effect.miss:+z.3f}",
    )
