"""Running the competition's steps in order, against the clock."""

import math
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tpugraphs._base.display import Table, pluralize
from tpugraphs._base.errors import InputError, check_integer
from tpugraphs._base.progress import log
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, SPLITS
from tpugraphs.data.dataset import Dataset, data_folder
from tpugraphs.data.download import download_split
from tpugraphs.kaggle.compete.budget import PLAN, Budget
from tpugraphs.kaggle.compete.pacing import Pace
from tpugraphs.kaggle.compete.results import check_evaluation_files, check_output_folder, write_results
from tpugraphs.kaggle.compete.stages import Stage, plan_stages
from tpugraphs.model.registry import is_network
from tpugraphs.model.run_folder import locked
from tpugraphs.training.data import read_examples
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.losses import loss_name
from tpugraphs.training.options import Options, Record

# The fraction of the time budget that each stage's timing trial may take.
_TRIAL_FRACTION = 0.003
# A budget that allows less than this fraction of the architecture's steps gets a warning.
_LOW_STEP_FRACTION = 0.25
_SECONDS_BETWEEN_LINES = 30


@dataclass
class _Clock:
    """Counts down the time budget, and logs progress with the elapsed time."""

    minutes: float
    start_time: float = field(default_factory=time.monotonic)
    last_log_time: float = -math.inf

    @property
    def seconds_left(self) -> float:
        """The seconds that remain. It is negative once the budget is exceeded."""
        return self.start_time + 60 * self.minutes - time.monotonic()

    def log_progress(self, message: str) -> None:
        self.last_log_time = time.monotonic()
        log.info("[%.1f of %g minutes] %s", (self.last_log_time - self.start_time) / 60, self.minutes, message)

    def log_throttled(self, message: str) -> None:
        if time.monotonic() - self.last_log_time > _SECONDS_BETWEEN_LINES:
            self.log_progress(message)


@dataclass(frozen=True, kw_only=True)
class Competition:
    """The settings of one `tpugraphs compete` run.

    Attributes:
        out: The folder for the training runs, the ensembles and the submission.
        options: The training options of all stages. Each stage sets the seed and the steps.
        seeds: How many members each collection's ensemble has.
        minutes: The time budget for everything after the download.
        effort: A factor on the number of steps that the architecture asks for.
        eval_indices: The folder of the TpuGraphs paper's index files, or None for `eval_indices` in the dataset.
        distributed: The processes that train together. Rank 0 alone downloads and writes the results.
    """

    out: Path
    options: Options
    seeds: int
    minutes: float
    effort: float
    eval_indices: Path | None
    distributed: DistributedContext

    def __post_init__(self) -> None:
        check_integer("--seeds", self.seeds, 1, 1000)
        for flag, value in (("--effort", self.effort), ("--minutes", self.minutes)):
            if not 0 < value < 1e6:
                raise InputError(f"{flag} must be a number above 0 and below a million, not {value}")
        if self.eval_indices and not self.eval_indices.is_dir():
            raise InputError(f"--eval-indices: there is no folder {self.eval_indices}")
        if not is_network(self.options.arch):
            raise InputError(f"{self.options.arch} is not trained in steps; use `train` and `submit` for it")

    def run(self, root: Path | None, url: str | None) -> None:
        """Download, train, validate and submit, skipping whatever an earlier run in `out` has finished.

        Args:
            root: The dataset's folder, or None for the default.
            url: Where to download missing splits from, or None to download nothing. The clock starts afterwards.

        Raises:
            InputError: If a file is bad, or `out` holds a user's files or a run with other settings.
        """
        is_main = self.distributed.rank == 0
        check_output_folder(self.out, PLAN)
        with locked(self.out) if is_main else nullcontext():
            if is_main and url:
                _download_missing_splits(root, url)
            self.distributed.barrier()
            data = Dataset(root)

            saved_budget = Budget.read(self.out)
            clock = _Clock(saved_budget.minutes if saved_budget else self.minutes)
            if saved_budget:
                saved_budget.check_same(self.out, self._budget_settings)
            check_evaluation_files(data, self.options.skip_bad)

            stages = self._read_stages(data, clock)
            budget = self._resume_budget(saved_budget, stages) if saved_budget else self._plan(stages, data, clock)
            self._train(stages, budget, clock, keeps_time=not saved_budget)
            if is_main:
                self._finish(stages, data, clock)

    @property
    def _budget_settings(self) -> dict[str, object]:
        """The user's choices that the planned steps depend on, and that a resumed run must therefore repeat."""
        options = self.options
        return {
            "arch": options.arch,
            "loss": loss_name(options.loss),
            "hold-out": options.hold_out,
            "effort": self.effort,
            "settings": repr(dict(sorted((options.settings or {}).items()))),
        }

    def _read_stages(self, data: Dataset, clock: _Clock) -> list[Stage]:
        files = [file for collection in KAGGLE_COLLECTIONS for file in data.files(collection, "train")]
        clock.log_progress(f"Reading {pluralize(len(files), 'training graph')}")
        return plan_stages(read_examples(files, self.options, self.distributed)[0], self.options)

    def _plan(self, stages: list[Stage], data: Dataset, clock: _Clock) -> Budget:
        """Time each stage, divide the minutes among them, and save the result. All ranks use rank 0's."""
        clock.log_progress("Timing a few steps, to plan the rest")
        trial_seconds = _TRIAL_FRACTION * 60 * self.minutes
        paces = {stage.name: Pace.of(stage, self.distributed, trial_seconds) for stage in stages}
        budget = Budget.of(self._budget_settings, self.minutes, clock.seconds_left, self.seeds, paces, stages, data)
        budget = self.distributed.all_gather(budget)[0]
        if self.distributed.rank == 0:
            budget.write(self.out)
        self._log_plan(budget)
        return budget

    def _log_plan(self, budget: Budget) -> None:
        rows = [(name, f"{steps:,}", f"{budget.seconds[name] / 60:.1f}") for name, steps in budget.steps.items()]
        table = Table(f"The plan for each of {pluralize(self.seeds, 'seed')}:", ("stage", "steps", "minutes"), rows)
        for line in str(table).splitlines():
            log.info(line)
        if budget.share < _LOW_STEP_FRACTION:
            log.warning(
                "Warning: %g minutes allow %.0f%% of the steps that %s asks for; "
                "more --minutes or fewer --seeds, with a new --out, allow more",
                self.minutes,
                100 * budget.share,
                self.options.arch,
            )

    def _resume_budget(self, budget: Budget, stages: list[Stage]) -> Budget:
        """Return a saved budget, after checking that it was planned for these stages."""
        if budget.steps.keys() != {stage.name for stage in stages}:
            raise InputError(f"{self.out}: this run began with graphs of other collections; choose another --out")
        if budget.minutes != self.minutes:
            log.warning(
                "%s keeps the steps that were planned for %g minutes; a new --out is planned anew",
                self.out,
                budget.minutes,
            )
        return budget

    def _train(self, stages: list[Stage], budget: Budget, clock: _Clock, keeps_time: bool) -> None:
        """Train every unfinished stage of every seed. To keep the time, one that begins late gets fewer steps."""
        planned_seconds_left = self.seeds * sum(budget.seconds.values())
        for seed in range(self.seeds):
            for stage in stages:
                steps = budget.steps[stage.name]
                if keeps_time:
                    seconds_left = self.distributed.all_gather(clock.seconds_left)[0]  # All go by rank 0's clock.
                    steps = budget.affordable_steps(stage.name, planned_seconds_left, seconds_left)
                self._train_stage(stage, seed, stage.begun_steps(self.out, seed) or steps, clock)
                planned_seconds_left -= budget.seconds[stage.name]

    def _train_stage(self, stage: Stage, seed: int, steps: int, clock: _Clock) -> None:
        title = f"Seed {seed}, {stage.name}"

        def log_step(record: Record) -> None:
            tau = f", held-out tau {record['selection_tau']:.3f}" if "selection_tau" in record else ""
            clock.log_throttled(f"{title}: step {record['step']:,} of {steps:,}{tau}")

        clock.log_progress(f"{title}: {pluralize(steps, 'step')}")
        stage.train(self.out, seed, steps, self.distributed, [log_step])

    def _finish(self, stages: list[Stage], data: Dataset, clock: _Clock) -> None:
        clock.log_progress("Validating and submitting")
        indices_folder = self.eval_indices or data.root / "eval_indices"
        write_results(self._runs_by_collection(stages), data, self.out, indices_folder, self.options.skip_bad)
        clock.log_progress("Done")
        if clock.seconds_left < 0:
            log.warning("Warning: this took longer than its %g minutes", clock.minutes)

    def _runs_by_collection(self, stages: list[Stage]) -> dict[str, list[Path]]:
        """Return the run folders of the last stage that covers each collection: one for each seed, or none."""
        runs = {}
        for stage in stages:
            for collection in stage.collections:
                runs[collection] = [stage.folder(self.out, seed) for seed in range(self.seeds)]
        return {collection: runs.get(collection, []) for collection in KAGGLE_COLLECTIONS}


def _download_missing_splits(root: Path | None, url: str) -> None:
    destination = data_folder(root)
    missing = [(collection, split) for collection in KAGGLE_COLLECTIONS for split in SPLITS]
    with suppress(InputError):  # There may be no dataset yet.
        data = Dataset(root)
        missing = [(collection, split) for collection, split in missing if not data.files(collection, split)]
        destination = data.root
    for collection, split in missing:
        download_split(collection, split, destination, url)
