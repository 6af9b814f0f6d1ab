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
from tpugraphs.kaggle.compete.pacing import Pace, total_bytes
from tpugraphs.kaggle.compete.stages import Stage
from tpugraphs.model.competition_folder import COMPETITION_PLAN, OTHER_LAYOUTS
from tpugraphs.training.resuming import START_ANEW_HINT
from tpugraphs.training.schedule import MAX_STRETCH
from tpugraphs.training.validation import VALIDATIONS
from tpugraphs.training.validation_budget import DEFAULT_SHARE

# The share of the time left that is planned. The rest is for a trial that was quicker than the work will be.
_PLANNED_SHARE = 0.92
# How often a valid graph is scored: for each seed, and for the baselines.
_SCORINGS_PER_SEED = 5
_BASELINE_SCORINGS = 4


@dataclass(frozen=True)
class Budget:
    """The steps that fit into the minutes. Its fields are the keys of `compete.json`.

    Attributes:
        asked: The user's options on which the steps depend.
        minutes: The whole budget.
        steps: The steps of one seed, by stage.
        seconds: How long those are expected to take.
        closing_seconds: The time that is kept for the validation table and the submission.
        share: The steps, over those that the architecture's recipe asks for.
    """

    asked: dict[str, Any]
    minutes: float
    steps: dict[str, int]
    seconds: dict[str, float]
    closing_seconds: float
    share: float

    @classmethod
    def of(
        cls,
        asked: dict[str, Any],
        minutes: float,
        seconds_left: float,
        seeds: int,
        paces: Mapping[str, Pace],
        stages: Sequence[Stage],
        data: Dataset,
    ) -> Self:
        """Give all stages the same share of their recipes' steps.

        The share is above 1 only where validation can tell if that was too long.

        Args:
            asked: The user's options on which the steps depend. "effort" is a factor on the recipes' steps, and
                "steps", if it is set, holds for every stage whatever the time.
            minutes: The whole budget.
            seconds_left: What remains of it.
            seeds: How many times each stage is trained.
            paces: Each stage's pace, by its name.
            stages: The trainings of one seed.
            data: Its valid and test files are scored at the end.

        Returns:
            The budget.
        """
        wanted = {stage.name: asked["effort"] * stage.recipe().steps for stage in stages}
        full_validation = {
            stage.name: VALIDATIONS * len(stage.split.valid.graphs) * paces[stage.name].scoring for stage in stages
        }
        validation_share = stages[0].options.validation_share or DEFAULT_SHARE
        closing = _closing_seconds(seeds, paces, stages, data)
        available = max(_PLANNED_SHARE * (seconds_left - closing) / seeds, 0)
        # Validation takes its full time, or else is cut to its share.
        seconds_for_steps = max(available - sum(full_validation.values()), (1 - validation_share) * available)
        affordable = seconds_for_steps / sum(wanted[name] * pace.step for name, pace in paces.items())
        share = min(affordable, MAX_STRETCH if any(stage.split.valid.selecting for stage in stages) else 1)
        steps = {name: asked["steps"] or max(math.ceil(share * count), 1) for name, count in wanted.items()}

        most_over_steps = validation_share / (1 - validation_share) if validation_share < 1 else math.inf
        seconds = {}
        for name, count in steps.items():
            training = count * paces[name].step
            seconds[name] = training + min(full_validation[name], most_over_steps * training)
        return cls(asked, minutes, steps, seconds, closing, share)

    def affordable_steps(self, stage: str, planned_seconds: float, seconds_left: float) -> int:
        """Return a stage's steps when it is about to begin, which are fewer if the run is behind its plan.

        Args:
            stage: The stage's name.
            planned_seconds: The planned time of this stage and all that follow it.
            seconds_left: What remains of the whole budget.

        Returns:
            From 1 to the planned steps.
        """
        share = min((seconds_left - self.closing_seconds) / planned_seconds, 1)
        return max(math.ceil(share * self.steps[stage]), 1)

    def write(self, out: Path) -> None:
        """Write `compete.json`.

        Args:
            out: The folder of the competition run.
        """
        with atomic_write(out / COMPETITION_PLAN) as scratch:
            scratch.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, out: Path) -> Self | None:
        """Read `compete.json`.

        Args:
            out: The folder of the competition run.

        Returns:
            The budget, or None if there is no such file.

        Raises:
            InputError: The file is damaged.
        """
        with prefix_errors(out / COMPETITION_PLAN):
            if not (out / COMPETITION_PLAN).exists():
                return None
            try:
                budget = cls(**json.loads((out / COMPETITION_PLAN).read_bytes()))
                numbers = [budget.minutes, *budget.seconds.values(), *map(operator.index, budget.steps.values())]
                is_whole = budget.asked.keys() and budget.steps.keys() == budget.seconds.keys()
                if is_whole and min(numbers) > 0 and budget.closing_seconds >= 0:
                    return budget
            except (ValueError, TypeError, AttributeError):
                pass
            raise InputError("it is damaged, or is not this command's; choose another --out")

    def check_same(self, out: Path, asked: Mapping[str, Any]) -> None:
        """Refuse to resume with other options.

        Args:
            out: The folder of the competition run.
            asked: The options now.
        """
        for name, value in asked.items():
            if self.asked.get(name) != value:
                raise InputError(
                    f"{out}: this run began with {name} {self.asked.get(name)}, not {value}; {START_ANEW_HINT}"
                )


def _closing_seconds(seeds: int, paces: Mapping[str, Pace], stages: Sequence[Stage], data: Dataset) -> float:
    total = 0.0
    pace_of = {name: paces[stage.name] for stage in stages for name in stage.collections if name != OTHER_LAYOUTS}
    for collection, pace in pace_of.items():
        valid = data.files(collection, "valid")
        tests = data.files(collection, "test")
        # A test file is read to rank it, and again to check the submission.
        total += pace.byte * (total_bytes(valid) + 2 * total_bytes(tests))
        total += pace.scoring * (len(valid) * (seeds * _SCORINGS_PER_SEED + _BASELINE_SCORINGS) + len(tests) * seeds)
    return total
