"""The stages in their order, against the clock."""

import math
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tpugraphs._base.display import Table, counted
from tpugraphs._base.errors import InputError, whole_number
from tpugraphs._base.progress import log
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, SPLITS
from tpugraphs.data.dataset import Dataset, data_folder
from tpugraphs.data.download import download_split
from tpugraphs.kaggle.compete.budget import PLAN, Budget
from tpugraphs.kaggle.compete.pacing import Pace
from tpugraphs.kaggle.compete.results import check_files, check_out, write_results
from tpugraphs.kaggle.compete.stages import Stage, stages_of
from tpugraphs.model.folders import held
from tpugraphs.model.registry import is_network
from tpugraphs.training.data import read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.losses import loss_name
from tpugraphs.training.options import Options, Record

# Of the budget, for each stage's trial.
_TRIAL_SHARE = 0.003
_SECONDS_BETWEEN_LINES = 30


@dataclass
class _Clock:
    minutes: float
    began: float = field(default_factory=time.monotonic)
    spoke: float = -math.inf

    @property
    def left(self) -> float:
        return self.began + 60 * self.minutes - time.monotonic()

    def say(self, words: str) -> None:
        self.spoke = time.monotonic()
        log.info("[%.1f of %g minutes] %s", (self.spoke - self.began) / 60, self.minutes, words)

    def say_now_and_then(self, words: str) -> None:
        if time.monotonic() - self.spoke > _SECONDS_BETWEEN_LINES:
            self.say(words)


@dataclass(frozen=True, kw_only=True)
class Competition:
    out: Path
    options: Options  # but for the seed and the steps
    seeds: int
    minutes: float
    effort: float
    eval_indices: Path | None
    distributed: DistributedContext

    def __post_init__(self) -> None:
        whole_number("--seeds", self.seeds, 1, 1000)
        for flag, value in (("--effort", self.effort), ("--minutes", self.minutes)):
            if not 0 < value < 1e6:
                raise InputError(f"{flag} must be a number above 0 and below a million, not {value}")
        if self.eval_indices and not self.eval_indices.is_dir():
            raise InputError(f"--eval-indices: there is no folder {self.eval_indices}")
        if not is_network(self.options.arch):
            raise InputError(f"{self.options.arch} is not trained in steps; use `train` and `submit` for it")

    def run(self, root: Path | None, url: str | None) -> None:
        """Without a `url`, nothing is downloaded. The clock starts after the download."""
        leads = self.distributed.rank == 0
        check_out(self.out, PLAN)
        with held(self.out) if leads else nullcontext():
            if leads and url:
                _download(root, url)
            self.distributed.wait()
            data, began = Dataset(root), Budget.read(self.out)
            clock = _Clock(began.minutes if began else self.minutes)
            if began:
                began.check_same(self.out, self._asked)
            check_files(data, self.options.skip_bad)
            files = [file for collection in KAGGLE_COLLECTIONS for file in data.files(collection, "train")]
            clock.say(f"Reading {counted(len(files), 'training graph')}")
            stages = stages_of(read_examples(files, self.options, self.distributed)[0], self.options)
            budget = self._resumed(began, stages) if began else self._planned(stages, data, clock)
            runs = self._train(stages, budget, clock, is_timed=not began)
            if leads:
                clock.say("Validating and submitting")
                indices = self.eval_indices or data.root / "eval_indices"
                write_results(runs, data, self.out, indices, self.options.skip_bad)
                clock.say("Done")
                if clock.left < 0:
                    log.warning("Warning: this took longer than its %g minutes", clock.minutes)

    @property
    def _asked(self) -> dict[str, object]:
        options = self.options
        chosen = {"arch": options.arch, "loss": loss_name(options.loss), "hold-out": options.hold_out}
        return chosen | {"effort": self.effort, "settings": repr(dict(sorted((options.settings or {}).items())))}

    def _planned(self, stages: list[Stage], data: Dataset, clock: _Clock) -> Budget:
        clock.say("Timing a few steps, to plan the rest")
        paces = {stage.name: Pace.of(stage, self.distributed, _TRIAL_SHARE * 60 * self.minutes) for stage in stages}
        budget = Budget.of(self._asked, self.minutes, clock.left, self.seeds, paces, stages, data)
        budget = self.distributed.gathered(budget)[0]
        if self.distributed.rank == 0:
            budget.write(self.out)
        rows = [(name, f"{steps:,}", f"{budget.seconds[name] / 60:.1f}") for name, steps in budget.steps.items()]
        for line in str(
            Table(f"The plan for each of {counted(self.seeds, 'seed')}:", ("stage", "steps", "minutes"), rows)
        ).splitlines():
            log.info(line)
        if budget.share < 0.25:
            log.warning(
                "Warning: %g minutes allow %.0f%% of the steps that %s asks for; "
                "more --minutes or fewer --seeds, with a new --out, allow more",
                self.minutes, 100 * budget.share, self.options.arch,
            )  # fmt: skip
        return budget

    def _resumed(self, began: Budget, stages: list[Stage]) -> Budget:
        if began.steps.keys() != {stage.name for stage in stages}:
            raise InputError(f"{self.out}: this run began with graphs of other collections; choose another --out")
        if began.minutes != self.minutes:
            log.warning(
                "%s keeps the steps that were planned for %g minutes; a new --out is planned anew",
                self.out,
                began.minutes,
            )
        return began

    def _train(self, stages: list[Stage], budget: Budget, clock: _Clock, is_timed: bool) -> dict[str, list[Path]]:
        """Train all that is not finished. Returns each collection's runs: one for each seed, or none.

        If it `is_timed`, a stage is cut short where it would take more than its part of the time that is left.
        """
        planned = self.seeds * sum(budget.seconds.values())
        for seed in range(self.seeds):
            for stage in stages:
                part, planned = budget.seconds[stage.name] / planned, planned - budget.seconds[stage.name]
                deadline = time.monotonic() + part * (clock.left - budget.closing_seconds)
                self._train_stage(stage, seed, budget.steps[stage.name], clock, deadline if is_timed else None)
        last = {collection: stage for stage in stages for collection in stage.ranks}
        return {
            name: [last[name].folder(self.out, seed) for seed in range(self.seeds)] if name in last else []
            for name in KAGGLE_COLLECTIONS
        }

    def _train_stage(self, stage: Stage, seed: int, steps: int, clock: _Clock, deadline: float | None) -> None:
        title = f"Seed {seed}, {stage.name}"

        def show(record: Record) -> None:
            tau = f", held-out tau {record['selection_tau']:.3f}" if "selection_tau" in record else ""
            clock.say_now_and_then(f"{title}: step {record['step']:,} of {steps:,}{tau}")

        clock.say(f"{title}: {counted(steps, 'step')}")
        stage.train(self.out, seed, steps, self.distributed, [show], deadline)


def _download(given: Path | None, url: str) -> None:
    root, missing = data_folder(given), [(collection, split) for collection in KAGGLE_COLLECTIONS for split in SPLITS]
    with suppress(InputError):  # There is no dataset yet.
        data = Dataset(given)
        root, missing = (
            data.root,
            [(collection, split) for collection, split in missing if not data.files(collection, split)],
        )
    for collection, split in missing:
        download_split(collection, split, root, url)
