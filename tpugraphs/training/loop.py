"""The one loop that trains every network."""

import copy
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log, track
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.scorer import Network, Recipe, Sample
from tpugraphs.nn.trusting import Trusting
from tpugraphs.training.checkpoints import read_checkpoint, write_checkpoint
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.losses import Loss, Targets, label_noise, learns_scale, total_loss
from tpugraphs.training.options import Options, Record
from tpugraphs.training.schedule import SETTLING, Schedule
from tpugraphs.training.validation import Validation

# An open-ended training settles after so many validations in a row that gain less than this on all before.
_PATIENCE, _LEAST_GAIN = 5, 0.002
_SECONDS_BETWEEN_CHECKPOINTS = 60
_SCALE_SAMPLES = 4
# Streams of random numbers, each under the seed.
_ORDER, _CONFIGS, _DROPOUT, _PRIOR = range(4)


class _Objective(nn.Module):
    """A step's whole loss is one `forward`, so that DistributedDataParallel sees each weight that it uses."""

    def __init__(self, network: Network, start: Network, loss: Loss, shrinkage: float) -> None:
        super().__init__()
        self.network, self.loss, self.shrinkage, self.start = network, loss, shrinkage, list(start.parameters())

    def forward(self, samples: list[Sample], targets: list[Targets], graphs: int) -> Tensor:
        """This process's share of the mean over a step's `graphs`, and of the shrinkage."""
        scores, own_loss = self.network.scores_and_loss(samples)
        loss = (total_loss(self.loss, scores, targets, self.network.calibrated) + own_loss) / graphs
        if not self.shrinkage:
            return loss
        pairs = zip(self.network.parameters(), self.start, strict=True)
        return loss + self.shrinkage * torch.stack([(now - then).square().sum() for now, then in pairs]).sum()


class Loop:
    """Everything random in a step follows from the seed and the step's number. So a resumed run repeats what
    an unbroken one does, and several processes share out the very batch that one would take."""

    def __init__(
        self,
        start: Network,
        examples: Sequence[Example],
        valid: Validation,
        recipe: Recipe,
        options: Options,
        distributed: DistributedContext,
        member: int = 0,
        late: Sequence[Example] = (),
    ) -> None:
        """The `late` examples are held out until the training settles, and are learned from then on."""
        self.early, self.late, self.valid, self.distributed = examples, late, valid, distributed
        self.recipe, self.options, self.seed = recipe, options, int(options.seed) + (member << 32)
        start = copy.deepcopy(start)
        _teach(start, examples)
        self.network, self.best, self.start = (copy.deepcopy(start).to(distributed.device) for _ in range(3))
        self.start.requires_grad_(False)
        # What is validated and kept: the network, or the moving average of its weights.
        self.candidate = copy.deepcopy(start).to(distributed.device) if recipe.averaging else self.network
        if isinstance(self.network, Trusting):
            self.candidate.trust = self.network.trust
        self.schedule = Schedule.of(recipe, bool(valid.selecting))
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), betas=(0.9, 0.98), weight_decay=recipe.weight_decay, fused=True
        )
        self.step = 0
        self.losses: list[float] = []  # since the last record
        self.records: list[Record] = []

    def run(
        self,
        checkpoint: Path | None = None,
        on_record: Callable[[list[Record]], None] | None = None,
        deadline: float | None = None,
    ) -> Network:
        """Train to the end. The result has the weights that validation chose, or else the last.

        On rank 0, `on_record` hears the records as they grow, each time after the checkpoint is safe. The training
        is cut short if that is needed to end by the `deadline`, which is a time of `time.monotonic`.
        """
        self.checkpoint, self.on_record, self.saved = checkpoint, on_record, time.monotonic()
        if checkpoint and checkpoint.exists():
            self._load(checkpoint)
            log.info("Resuming %s at step %d of %d", self.network.kind, self.step, self.schedule.end)
        shrinkage = self.recipe.shrinkage / self.distributed.world_size
        objective: nn.Module = _Objective(self.network, self.start, self.options.loss, shrinkage)
        objective.to(self.distributed.device)  # A loss that is a module may have tensors of its own.
        if self.distributed.world_size > 1:
            objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        device = self.distributed.device
        with torch.random.fork_rng(devices=[device] * (device.type == "cuda")):
            self._train(objective, deadline)
            has_scale = not self.network.calibrated or self._loss_learns_scale()
        chosen = self._chosen()
        self.records[chosen]["chosen"] = True
        trained = self.candidate if chosen == len(self.records) - 1 else self.best
        trained.has_scale = has_scale
        return trained.cpu().eval()

    @property
    def has_late_ones(self) -> bool:
        """Whether any step has drawn on the late examples."""
        return bool(self.late) and self.step > self.schedule.settles_from

    def _train(self, objective: nn.Module, deadline: float | None) -> None:
        schedule, kind = self.schedule, self.network.kind
        if self.recipe.settles and self.valid.selecting and not self.step and not self.records:
            self._record()
        self.network.train()
        steps, began = range(self.step, schedule.end), time.monotonic()
        for _ in steps if self.distributed.rank else track(steps, f"Training {kind}", len(steps)):
            if self.step >= schedule.end:
                break
            if not self.losses and self.step < schedule.settles_from and self._is_out_of_patience():
                if self.options.patience and not self.late:
                    log.info(
                        "Stopping %s at step %d of %d, as validation no longer improves", kind, self.step, steps.stop
                    )
                    break
                log.info("Letting %s settle from step %d, as validation no longer improves", kind, self.step)
                schedule.finish(self.step, SETTLING * max(self.step, schedule.least))
            if deadline is not None and self.step > steps.start:
                self._hurry(deadline, began, self.step - steps.start)
            if self.step == schedule.settles_from:
                self._begin_to_settle()
            self.losses.append(self.distributed.all_sum(self._take_step(objective)))
            self.step += 1
            if self.step % schedule.interval == 0 or self.step == schedule.end:
                self._record()
            elif time.monotonic() - self.saved > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save()
        if deadline is not None and self.step < steps.stop:
            log.info("Ended at step %d of %d, to keep the time", self.step, steps.stop)

    def _loss_learns_scale(self) -> bool:
        """It is tried on the first few samples of the training."""
        samples = [self._draw(number, self.early)[1] for number in range(min(len(self.early), _SCALE_SAMPLES))]
        return learns_scale(self.options.loss, samples, self.distributed.device)

    def _begin_to_settle(self) -> None:
        """From the best weights, if they were plainly better than the last, and with the late examples."""
        if self.records and (chosen := self._chosen()) < len(self.records) - 1:
            log.info("Going back to the %s weights of step %d", self.network.kind, self.records[chosen]["step"])
            for network in (self.network, self.candidate):
                network.load_state_dict(self.best.state_dict())
        _teach(self.network, self.late)

    def _hurry(self, deadline: float, began: float, taken: int) -> None:
        """Once there is only the time left that settling takes, keep no more steps than fit. Rank 0 has the clock."""
        now = time.monotonic()
        spent, left = self.distributed.all_gather((now - began, deadline - now))[0]
        fitting = taken * left / spent
        if left < SETTLING * spent and self.step + fitting < self.schedule.end - 1:
            self.schedule.finish(self.step, fitting)

    def _take_step(self, objective: nn.Module) -> float:
        distributed = self.distributed
        examples = [*self.early, *self.late] if self.step >= self.schedule.settles_from else self.early
        size = max(min(self.network.graphs_a_step, len(examples)), distributed.world_size)
        numbers = range(self.step * size, (self.step + 1) * size)[distributed.rank :: distributed.world_size]
        samples, targets = zip(*(self._draw(number, examples) for number in numbers), strict=True)
        self._seed_torch(numbers[0])
        loss = objective(list(samples), list(targets), size)
        self.optimizer.zero_grad()
        # DistributedDataParallel takes the mean of the processes' gradients, where their sum is wanted.
        (loss * distributed.world_size).backward()
        if not nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
            remedy = "lower the learning rate" if self.step else "look for a root or a log of 0 in its layers or loss"
            raise InputError(
                f"training {self.network.arch} diverged at step {self.step}, where its gradients are NaN or infinite: "
                + remedy
            )
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.rate(self.step)
        self.optimizer.step()
        if self.recipe.averaging:
            self._average()
        return loss.item()

    def _draw(self, number: int, examples: Sequence[Example]) -> tuple[Sample, Targets]:
        """The run's `number`th graph, with some of its configs."""
        epoch, place = divmod(number, len(examples))
        example = examples[_epoch_order(self.seed, epoch, len(examples))[place]]
        labelled, count = example.read(), example.summary.configs
        random = np.random.default_rng([self.seed, _CONFIGS, number])
        wanted = self.options.configs_a_step or self.network.configs_a_step(labelled.features)
        rows = random.choice(count, min(wanted, count), replace=False)
        targets = Targets(labelled.log_runtimes[rows], label_noise(example.summary) * self.recipe.resolution, random)
        # Half of the samples that a search made are scored with its prior, so that a network learns both scores.
        with_prior = example.searched and np.random.default_rng([self.seed, _PRIOR, number]).random() < 0.5
        return Sample(labelled.features, rows, with_prior), targets

    def _seed_torch(self, number: int) -> None:
        seed = int(np.random.SeedSequence([self.seed, _DROPOUT, number]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.distributed.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    @torch.no_grad()
    def _average(self) -> None:
        """The average's memory grows with the steps, so that a short run is not held back at its start."""
        decay = min(self.recipe.averaging, (1 + self.step) / (10 + self.step))
        for mean, weight in zip(self.candidate.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(weight, 1 - decay)
        for kept, buffer in zip(self.candidate.buffers(), self.network.buffers(), strict=True):
            kept.copy_(buffer)

    def _record(self) -> None:
        record: Record = {"step": self.step} | ({"loss": float(np.mean(self.losses))} if self.losses else {})
        self.distributed.broadcast_buffers(self.candidate)
        valid = Validation([], self.valid.others) if self.has_late_ones else self.valid
        record |= valid.record(self.candidate.eval(), self.recipe.settles, self.distributed)
        self.network.train()
        self.records.append(record)
        self.losses = []
        if self._best() == len(self.records) - 1:
            self.best.load_state_dict(self.candidate.state_dict())
        self._save()
        if self.on_record and self.distributed.rank == 0:
            self.on_record(self.records)

    def _merits(self) -> np.ndarray:
        if not self.valid.selecting or self.has_late_ones:
            return np.zeros(len(self.records))
        return np.array([record.get("selection_tau", -1) for record in self.records])

    def _best(self) -> int:
        """The last of the best records."""
        return len(self.records) - 1 - int(np.argmax(self._merits()[::-1]))

    def _chosen(self) -> int:
        """Where the recipe settles, the last weights know the training graphs best, and stay unless plainly beaten."""
        merits = self._merits()
        is_tie = self.recipe.settles and merits[-1] >= merits.max() - self.valid.tolerance
        return len(merits) - 1 if is_tie else self._best()

    def _is_out_of_patience(self) -> bool:
        if not (self.valid.selecting and self.records):
            return False
        merits = self._merits()
        if self.options.patience:
            return len(merits) - 1 - int(merits.argmax()) >= self.options.patience
        is_long_enough = self.recipe.open_ended and self.step >= self.schedule.least and len(merits) > _PATIENCE
        return is_long_enough and merits[-_PATIENCE:].max() < merits[:-_PATIENCE].max() + _LEAST_GAIN

    def _weights(self) -> dict[str, Network]:
        kept = {"network": self.network, "best": self.best, "start": self.start}
        return kept | {"average": self.candidate} if self.recipe.averaging else kept

    def _save(self) -> None:
        self.saved = time.monotonic()
        if self.checkpoint and self.distributed.rank == 0:
            ends = {"settles_from": self.schedule.settles_from, "end": self.schedule.end}
            progress = {"step": self.step, "losses": self.losses, "records": self.records, **ends}
            write_checkpoint(self.checkpoint, self._weights(), self.optimizer, progress)

    def _load(self, checkpoint: Path) -> None:
        progress = read_checkpoint(checkpoint, self._weights(), self.optimizer)
        self.step, self.losses, self.records = progress["step"], progress["losses"], progress["records"]
        if "end" in progress:
            self.schedule.settles_from, self.schedule.end = progress["settles_from"], progress["end"]


def _teach(network: Network, examples: Sequence[Example]) -> None:
    if isinstance(network, Trusting) and examples:
        network.trust.teach(network.places(example.read().features) for example in examples)


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, graphs: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(graphs)
