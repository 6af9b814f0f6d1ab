"""Sharing the minutes among the stages. The plan is written down, so that a resumed run takes the same steps."""

import json
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs.data.dataset import Dataset
from tpugraphs.kaggle.compete.pacing import Pace, size_of
from tpugraphs.kaggle.compete.stages import Stage
from tpugraphs.training.data import to_judge
from tpugraphs.training.schedule import RECORDS, STRETCH

PLAN = "compete.json"
# The share of the time left that is planned. The rest is for a trial that was quicker than the work will be.
_PLANNED = 0.92
# How often a valid or test graph is scored: for each seed, and for the baselines.
_SCORINGS_A_SEED, _OTHER_SCORINGS = 5, 4


@dataclass(frozen=True)
class Budget:
    """`steps` and `seconds` are those of one seed, by stage."""

    asked: dict[str, Any]  # what the user chose that the steps depend on
    minutes: float
    steps: dict[str, int]
    seconds: dict[str, float]
    closing_seconds: float  # for the validation table and the submission
    share: float  # of the steps that the architecture asks for

    @classmethod
    def of(
        cls, asked: dict[str, Any], minutes: float, left: float, seeds: int, paces: Mapping[str, Pace],
        stages: Sequence[Stage], data: Dataset,
    ) -> Self:  # fmt: skip
        """All stages get one share of their architecture's steps: what fits into the seconds `left`. It is above 1
        only where held-out programs can tell if that was too long."""
        wanted = {stage.name: asked["effort"] * stage.recipe().steps for stage in stages}
        judging = {
            stage.name: RECORDS * len(to_judge(stage.held_out_examples)) * paces[stage.name].scoring for stage in stages
        }
        closing = _closing_seconds(seeds, paces, stages, data)
        for_steps = (_PLANNED * (left - closing)) / seeds - sum(judging.values())
        fitting = max(for_steps, 0) / sum(wanted[name] * pace.step for name, pace in paces.items())
        share = min(fitting, STRETCH if any(stage.held_out_examples for stage in stages) else 1)
        steps = {name: max(math.ceil(share * count), 1) for name, count in wanted.items()}
        seconds = {name: count * paces[name].step + judging[name] for name, count in steps.items()}
        return cls(asked, minutes, steps, seconds, closing, share)

    def write(self, out: Path) -> None:
        with atomic_write(out / PLAN) as scratch:
            scratch.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, out: Path) -> Self | None:
        with prefix_errors(out / PLAN):
            if not (out / PLAN).exists():
                return None
            try:
                budget = cls(**json.loads((out / PLAN).read_bytes()))
                numbers = [budget.minutes, *budget.seconds.values(), *map(operator.index, budget.steps.values())]
                is_whole = budget.asked.keys() and budget.steps.keys() == budget.seconds.keys()
                if is_whole and min(numbers) > 0 and budget.closing_seconds >= 0:
                    return budget
            except (ValueError, TypeError, AttributeError):
                pass
            raise InputError("it is damaged, or is not this command's; choose another --out")

    def check_same(self, out: Path, asked: Mapping[str, Any]) -> None:
        for name, value in asked.items():
            if (began := self.asked.get(name)) != value:
                raise InputError(f"{out}: this run began with {name} {began}, not {value}; choose another --out")


def _closing_seconds(seeds: int, paces: Mapping[str, Pace], stages: Sequence[Stage], data: Dataset) -> float:
    total = 0.0
    for collection, pace in {name: paces[stage.name] for stage in stages for name in stage.collections}.items():
        valid, tests = (data.files(collection, split) for split in ("valid", "test"))
        # A test file is read to rank it, and again to check the submission.
        total += pace.byte * (size_of(valid) + 2 * size_of(tests))
        total += pace.scoring * (len(valid) * (seeds * _SCORINGS_A_SEED + _OTHER_SCORINGS) + len(tests) * seeds)
    return total
