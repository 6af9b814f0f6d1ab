"""What each graph of one kind is used for in a training."""

import logging
from dataclasses import dataclass
from typing import Self

from tpugraphs._base.display import pluralize
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import LABEL_SOURCES
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.registry import is_network
from tpugraphs.nn.features.examples import Example
from tpugraphs.training.data import held_out, plentiful, split_by_use, to_judge
from tpugraphs.training.options import Options
from tpugraphs.training.validation import Validation


@dataclass(frozen=True)
class Uses:
    early: list[Example]  # trained on from the first step
    late: list[Example]  # held out to select, and trained on once the training settles
    valid: Validation

    @classmethod
    def of(
        cls, examples: list[Example], candidates: list[Example], start: Ensemble, options: Options, settles: bool
    ) -> Self:
        known = start.provenance.trained_on
        useful, others = split_by_use(candidates, known | {example.summary.fingerprint for example in examples})
        share = options.hold_out if is_network(options.arch) else 0
        if useful or not (held := held_out(examples, share, settles, known)):
            return cls(examples, [], Validation(useful, others, plentiful=plentiful(examples)))
        out = {example.summary.fingerprint for example in held}
        early = [example for example in examples if example.summary.fingerprint not in out]
        return cls(early, held * settles, Validation(to_judge(held), others, held_out=True, plentiful=plentiful(early)))

    def announce(self, arch: str, options: Options, notes: int) -> None:
        data = [example.summary for example in (*self.early, *self.late)]
        kind, selecting = data[0].kind, self.valid.selecting
        log.info(
            "Training %s on %s with %s, labels %s",
            arch,
            pluralize(len(data), f"{kind} graph"),
            pluralize(sum(summary.configs for summary in data), "distinct config"),
            " and ".join(sorted({LABEL_SOURCES[summary.label_source] for summary in data})),
        )
        if self.valid.held_out:
            programs = pluralize(len({example.program_name for example in self.late or selecting}), "program")
            log.info(
                "Holding out %s to select the %s weights%s", programs, kind, ", until the last steps" * bool(self.late)
            )
        elif selecting:
            log.info("Selecting %s weights on %s", kind, pluralize(len(selecting), "validation graph"))
        elif is_network(arch):
            patience = ", which patience cannot cut short" if options.patience else ""
            level = logging.WARNING if patience else notes
            log.log(level, "No useful %s validation graphs: running a fixed schedule%s", kind, patience)
