"""The one loop that trains every network."""

import copy
import functools
import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import nn

from tpugraphs.errors import InputError
from tpugraphs.evaluation.metrics import kendall_tau
from tpugraphs.features.examples import Example
from tpugraphs.io.atomic import replacing
from tpugraphs.models.processes import Processes
from tpugraphs.models.scorer import Network, Sample, Scorer
from tpugraphs.progress import log, track
from tpugraphs.training.losses import LOSSES, Targets, noise

Record = dict[str, Any]

_RECORDS = 20
_SECONDS_BETWEEN_CHECKPOINTS = 60


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    seed: int = 0
    loss: str = "pairwise"
    configs_a_step: int | None = None  # for each graph; None leaves it to the network
    weight_decay: float = 0.05

    def rate(self, step: int) -> float:
        """A short warm-up, then a cosine down to zero."""
        warm = min(1.0, (step + 1) / (0.05 * self.steps))
        return self.learning_rate * warm * (1 + math.cos(math.pi * step / self.steps)) / 2


class Loop:
    """Everything random in a step follows from the seed and the step's number. So a resumed run repeats what
    an unbroken one does, and several processes share out the very batch that one would take."""

    def __init__(
        self,
        network: Network,
        examples: Sequence[Example],
        valid: Sequence[Example],
        schedule: Schedule,
        processes: Processes,
    ) -> None:
        self.network = network.to(processes.device)
        self.examples, self.valid, self.schedule, self.processes = examples, valid, schedule, processes
        self.optimizer = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
        )
        self.best = copy.deepcopy(network)
        self.step = 0
        self.losses: list[float] = []  # since the last record
        self.records: list[Record] = []

    def run(self, checkpoint: Path | None = None, report: Callable[[list[Record]], None] | None = None) -> Network:
        """Train to the end. The result has the weights that were best on validation, or else the last."""
        if checkpoint and checkpoint.exists():
            self._load(checkpoint)
            log.info("Resuming %s at step %d of %d", self.network.kind, self.step, self.schedule.steps)
        module: nn.Module = self.network
        if self.processes.count > 1:
            module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
        steps, saved = range(self.step, self.schedule.steps), time.monotonic()
        for _ in steps if self.processes.rank else track(steps, f"Training {self.network.kind}", len(steps)):
            self.losses.append(self.processes.total(self._take_step(module)))
            self.step += 1
            due = self.step % math.ceil(self.schedule.steps / _RECORDS) == 0 or self.step == self.schedule.steps
            if due:
                self._record()
            if self.processes.rank == 0 and (due or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS):
                saved = time.monotonic()
                if checkpoint:
                    self._save(checkpoint)
                if report:
                    report(self.records)
        if report:
            report(self.records)
        return self.best.cpu()

    def _take_step(self, module: nn.Module) -> float:
        network, schedule, processes = self.network, self.schedule, self.processes
        size = max(min(network.graphs_a_step, len(self.examples)), processes.count)
        samples, targets, units = [], [], []
        for number in range(self.step * size, (self.step + 1) * size)[processes.rank :: processes.count]:
            epoch, place = divmod(number, len(self.examples))
            example = self.examples[_epoch_order(schedule.seed, epoch, len(self.examples))[place]]
            labelled = example.read()
            random = np.random.default_rng([schedule.seed, 1, number])
            count = len(labelled.log_runtimes)
            wanted = schedule.configs_a_step or network.configs_a_step(labelled.features)
            rows = random.choice(count, min(wanted, count), replace=False)
            samples.append(Sample(labelled.features, rows))
            targets.append(Targets(labelled.log_runtimes[rows] / noise(example.summary), random))
            units.append(np.full(len(rows), noise(example.summary) if network.calibrated else 1, np.float32))
        scores = module(samples) / network.tensor(np.concatenate(units))
        loss = LOSSES[schedule.loss](scores, targets) / size
        self.optimizer.zero_grad()
        # DistributedDataParallel takes the mean of the processes' gradients, where their sum is wanted.
        (loss * processes.count).backward()
        if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            raise InputError(f"training diverged at step {self.step}: lower the learning rate")
        self.optimizer.param_groups[0]["lr"] = schedule.rate(self.step)
        self.optimizer.step()
        return loss.item()

    def _record(self) -> None:
        record: Record = {"step": self.step, "loss": float(np.mean(self.losses))}
        if self.valid:
            mine = self.valid[self.processes.rank :: self.processes.count]
            taus = [kendall_tau(*sampled_scores(self.network, example)) for example in mine]
            record["valid_tau"] = self.processes.total(float(np.nansum(taus))) / len(self.valid)
        if all(record.get("valid_tau", 0) >= earlier.get("valid_tau", 0) for earlier in self.records):
            self.best.load_state_dict(self.network.state_dict())
        self.records.append(record)
        self.losses = []

    def _save(self, checkpoint: Path) -> None:
        parts = {"network": self.network.state_dict(), "best": self.best.state_dict()}
        parts |= {str(number): state for number, state in self.optimizer.state_dict()["state"].items()}
        tensors = {f"{part}/{name}": it.cpu() for part, state in parts.items() for name, it in state.items()}
        with replacing(checkpoint) as scratch:
            progress = json.dumps([self.step, self.losses, self.records])
            scratch.write_bytes(safetensors.torch.save(tensors, {"progress": progress}))

    def _load(self, checkpoint: Path) -> None:
        parts: dict[str, dict[str, torch.Tensor]] = {}
        try:
            with safetensors.safe_open(checkpoint, "pt") as file:
                self.step, self.losses, self.records = json.loads(file.metadata()["progress"])
                for key in file.keys():  # noqa: SIM118
                    part, name = key.split("/")
                    parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
            self.network.load_state_dict(parts.pop("network"))
            self.best.load_state_dict(parts.pop("best"))
        except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError):
            raise InputError(f"{checkpoint}: the checkpoint is damaged; delete it to train this part anew") from None
        state = {int(number): it for number, it in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, graphs: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(graphs)


def sampled_scores(scorer: Scorer, example: Example, most: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """Scores and log runtimes for a fixed sample of an example's configs."""
    labelled, count = example.read(), example.summary.configs
    rows = np.random.default_rng(0).choice(count, min(count, most), replace=False)
    return scorer.score_features(labelled.features, rows), labelled.log_runtimes[rows]
