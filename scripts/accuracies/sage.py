"""`sage` with a budget of processor time for each fold."""

import contextlib
import functools
import time
from pathlib import Path

import torch
from filelock import FileLock, Timeout

import tpugraphs as tg
from scripts import recipes
from tpugraphs.models.processes import Processes
from tpugraphs.models.ranker import Ranker
from tpugraphs.training.fitting import Options, fresh
from tpugraphs.training.fitting import fit as fit_ranker
from tpugraphs.training.loop import Loop, Schedule

MINUTES = 15
_PROBE_STEPS = 24


def _fold(files: list[Path], left_out: Path) -> Ranker:
    """Time a few steps on one core, and then train for as many as the budget holds."""
    torch.set_num_threads(1)
    rest, cpu = recipes.examples([file for file in files if file != left_out], "sage"), Processes.join("cpu")
    for steps in (len(rest), _PROBE_STEPS):  # the first round only warms up
        probe = Loop(fresh("layout", Options("sage")).members[0].scorer, rest, [], Schedule(steps, 1e-3), cpu)
        start = time.process_time()
        probe.run()
    options = Options("sage", steps=round(MINUTES * 60 * _PROBE_STEPS / (time.process_time() - start)))
    start = time.process_time()
    ranker = fit_ranker(fresh("layout", options), rest, [], options, cpu)
    print(
        f"sage without {left_out.stem}: {options.steps} steps, {(time.process_time() - start) / 60:.1f} minutes",
        flush=True,
    )
    return ranker


def folds(work: Path, files: list[Path]) -> list[tg.CostModel]:
    """Several processes can run this at once. Each takes the folds that no other holds, and waits for the rest."""

    def stored(file: Path, wait: bool) -> tg.CostModel:
        with FileLock(work / "sage" / f"{file.stem}.lock", blocking=wait):
            return recipes.stored(work / "sage" / file.stem, functools.partial(_fold, files, file))

    (work / "sage").mkdir(parents=True, exist_ok=True)
    for file in files:
        with contextlib.suppress(Timeout):
            stored(file, wait=False)
    return [stored(file, wait=True) for file in files]
