"""Where a model is wrong: each option's measured effect beside the predicted one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from tpugraphs._base.display import Displayed, Table
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.graph.graphs import LABEL_SOURCES

if TYPE_CHECKING:
    import pyarrow as pa

_SHOWN = 20
_NOTES = (
    "Effects are in log runtime: 0.05 is about 5% slower than the reference. A positive miss is a cost overlooked.",
    "The reference is the compiler's default where that is known, and else the commonest option.",
    "Layouts are those of the knob's first node. An option that few configs have is measured loosely.",
)


@dataclass(frozen=True)
class OptionEffect:
    """What one option does in place of its knob's reference, in log runtime."""

    graph: str
    collection: str
    label_source: str
    knob: int
    option: int
    nodes: list[int]
    ops: list[str]  # one for each node
    layouts: str
    reference: str
    configs: int
    measured: float
    predicted: float
    miss: float  # measured less predicted


@dataclass(frozen=True)
class OpcodeEffect:
    """Sums over options. The effect of one whose nodes have several opcodes is shared out by their number."""

    opcode: str
    label_source: str
    graphs: int
    options: int
    measured: float
    predicted: float
    miss: float  # the sum of the misses' sizes, so that they do not cancel


def effects_of(sample: OptionSample, graph: str, collection: str, label_source: str) -> Iterator[OptionEffect]:
    if not len(sample.knobs):
        return
    measured, predicted = sample.fit()
    for knob, (start, count) in enumerate(zip(sample.knobs.option_starts, sample.knobs.option_counts, strict=True)):
        reference, nodes, ops = sample.references[knob], sample.nodes(knob), sample.ops(knob)
        for option in np.flatnonzero(sample.counts[start : start + count]).tolist():
            if option != reference:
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
                    configs=int(sample.counts[start + option]),
                    measured=float(measured[start + option]),
                    predicted=float(predicted[start + option]),
                    miss=float(measured[start + option] - predicted[start + option]),
                )


@dataclass(frozen=True, repr=False)
class OptionEffects(Displayed):
    """Print it for the worst misses, or read `options` and `by_opcode`, which are both worst first."""

    options: list[OptionEffect]

    @property
    def by_opcode(self) -> list[OpcodeEffect]:
        shares: dict[tuple[str, str], list[tuple[float, OptionEffect]]] = {}
        for effect in self.options:
            for opcode, nodes in Counter(effect.ops).items():
                shares.setdefault((opcode, effect.label_source), []).append((nodes / len(effect.ops), effect))
        sums = [
            OpcodeEffect(
                opcode=opcode,
                label_source=label_source,
                graphs=len({(effect.collection, effect.graph) for _, effect in parts}),
                options=len(parts),
                measured=sum(share * effect.measured for share, effect in parts),
                predicted=sum(share * effect.predicted for share, effect in parts),
                miss=sum(share * abs(effect.miss) for share, effect in parts),
            )
            for (opcode, label_source), parts in shares.items()
        ]
        return sorted(sums, key=lambda total: -total.miss)

    def to_dict(self) -> dict[str, Any]:
        return {"options": list(map(asdict, self.options)), "by_opcode": list(map(asdict, self.by_opcode))}

    def to_arrow(self) -> "pa.Table":
        """One row for each option."""
        import pyarrow as pa

        names = [field.name for field in fields(OptionEffect)]
        return pa.table({name: [getattr(effect, name) for effect in self.options] for name in names})

    def _tables(self) -> list[Table]:
        sources = dict.fromkeys(effect.label_source for effect in self.options)
        tables = [table for source in sources for table in (self._worst(source), self._sums(source))]
        return tables or [Table("No layout graph here has options to compare.")]

    def _worst(self, label_source: str) -> Table:
        effects = [effect for effect in self.options if effect.label_source == label_source]
        worst_of_knob: dict[tuple[str, str, int], OptionEffect] = {}
        for effect in effects:
            worst_of_knob.setdefault((effect.collection, effect.graph, effect.knob), effect)
        rows = [
            (
                effect.graph,
                f"{effect.nodes[0]}" + f" and {len(effect.nodes) - 1} more" * (len(effect.nodes) > 1),
                ", ".join(dict.fromkeys(effect.ops)),
                effect.layouts,
                effect.reference,
                f"{effect.configs:,}",
                *(f"{value:+z.3f}" for value in (effect.measured, effect.predicted, effect.miss)),
            )
            for effect in list(worst_of_knob.values())[:_SHOWN]
        ]
        title = f"Each knob's worst miss, {len(rows)} of {len(worst_of_knob):,}, labels {LABEL_SOURCES[label_source]}"
        headers = ("graph", "nodes", "ops", "option", "reference", "configs", "measured", "predicted", "miss")
        return Table(title, headers, rows, _NOTES)

    def _sums(self, label_source: str) -> Table:
        rows = [
            (row.opcode, row.graphs, row.options, f"{row.measured:+z.3f}", f"{row.predicted:+z.3f}", f"{row.miss:.3f}")
            for row in self.by_opcode
            if row.label_source == label_source
        ]
        headers = ("opcode", "graphs", "options", "measured", "predicted", "size of the misses")
        return Table("All options, summed by opcode", headers, rows)
