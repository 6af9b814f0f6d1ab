"""The one loop that trains every network."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log, track
from tpugraphs.model.training_summary import describe_metrics
from tpugraphs.nn.network import Network
from tpugraphs.nn.recipes import Recipe
from tpugraphs.nn.seeding import fork_rng
from tpugraphs.training import selection
from tpugraphs.training.checkpoints import read_checkpoint, write_checkpoint
from tpugraphs.training.data import TrainingSplit
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.gate_fitting import add_reference_points, choose_radii
from tpugraphs.training.losses import learns_scale
from tpugraphs.training.options import Options, Record
from tpugraphs.training.schedule import Schedule
from tpugraphs.training.step import Objective, Sampler, update_ema
from tpugraphs.training.validation import Validation, logged_metrics, selection_taus

_SECONDS_BETWEEN_CHECKPOINTS = 60
_MAX_GRADIENT_NORM = 1.0
# Between validations, the loss is shown as the mean of so many steps.
_RECENT_STEPS = 20
# The loss is tried on so many samples, to tell whether it learns the scale.
_SCALE_SAMPLES = 4


class Trainer:
    """Trains one network with AdamW, validates it on the way, and keeps the best weights.

    Everything random in a step follows from the seed and the step's number. So a resumed run repeats what an unbroken
    one does, and several processes share out the very batch that one would take.

    Args:
        start: The weights to start from. They are not changed.
        split: The graphs to train and to validate on.
        recipe: The hyperparameters.
        options: The user's options. The loop reads `seed`, `loss`, `configs_a_step` and `patience`.
        distributed: The device, and the processes that share each step.
        member: The network's number in its ensemble, which varies the seed.

    Attributes:
        network: The weights that the optimizer moves.
        candidate: The weights that are validated and kept: their EMA if the recipe has one, and else `network` itself.
        best: The candidate as it was at the best validation.
        start: The starting weights, for the L2-SP penalty.
        step: The number of steps taken.
        records: The training log, with one record for each validation.
    """

    def __init__(
        self,
        start: Network,
        split: TrainingSplit,
        recipe: Recipe,
        options: Options,
        distributed: DistributedContext,
        member: int = 0,
    ) -> None:
        self.split = split
        self.recipe = recipe
        self.options = options
        self.distributed = distributed
        self.schedule = Schedule.of(recipe, bool(split.valid.selecting))

        start = start.clone()
        add_reference_points(start, split.train)
        self.network = start.clone().to(distributed.device)
        self.candidate = start.clone().to(distributed.device) if recipe.ema_decay else self.network
        self.candidate.gate = self.network.gate
        self.best = start.clone().to(distributed.device)
        self.start = start.to(distributed.device).requires_grad_(False)
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), betas=(0.9, 0.98), weight_decay=recipe.weight_decay, fused=True
        )
        seed = int(options.seed) + (member << 32)
        self.sampler = Sampler(self.network, seed, options.configs_a_step, recipe.resolution)

        self.step = 0
        self.records: list[Record] = []
        self._losses: list[float] = []  # since the last validation

    def run(
        self, checkpoint: Path | None = None, on_validation: Callable[[list[Record]], None] | None = None
    ) -> Network:
        """Train to the end.

        Args:
            checkpoint: A file to write checkpoints to. If it exists, the training resumes from it.
            on_validation: On rank 0, it is called with all records after each validation, once the checkpoint is safe.

        Returns:
            The weights that validation chose, or else the last, on the CPU.
        """
        self._checkpoint = checkpoint
        self._on_validation = on_validation
        self._saved_at = time.monotonic()
        if checkpoint and checkpoint.exists():
            self._load(checkpoint)
            log.info("Resuming %s at step %d of %d", self.network.kind, self.step, self.schedule.end)
        with fork_rng(self.distributed.device):
            self._train()
            has_scale = not self.network.calibrated or self._loss_learns_scale()
        chosen = self._chosen_record()
        self.records[chosen]["chosen"] = True
        trained = self.candidate if chosen == len(self.records) - 1 else self.best
        trained.has_scale = has_scale
        return trained.cpu().eval()

    def _train(self) -> None:
        schedule = self.schedule
        if self.recipe.stable_phase and self.split.valid.selecting and not self.step and not self.records:
            self._validate()  # The starting weights may be the best.
        self.network.train()
        validation_interval = math.ceil(self.recipe.steps / self.split.valid.count)
        steps = range(self.step, schedule.end)
        description = f"Training {self.network.kind}"
        for _ in steps if self.distributed.rank else track(steps, description, len(steps), self._status):
            if self.step >= schedule.end:  # An early decay brings the end forward.
                break
            if self._has_stopped_improving():
                progress = f"{self.network.kind} at step {self.step}"
                if self.options.patience and not self.split.added_in_decay:
                    log.info("Stopping %s of %d, as validation no longer improves", progress, steps.stop)
                    break
                log.info("Decaying the learning rate of %s, as validation no longer improves", progress)
                schedule.decay_from(self.step)
            if self.step == schedule.decay_start:
                self._begin_decay()

            self._losses.append(self.take_step())
            if self.step % validation_interval == 0 or self.step == schedule.end:
                self._validate()
            elif time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save()

    def take_step(self) -> float:
        """Take one step of the optimizer. It reseeds torch, so call it within `fork_rng`.

        Returns:
            The step's loss.
        """
        distributed = self.distributed
        examples = self.split.all_trained if self.step >= self.schedule.decay_start else self.split.train
        graphs = max(min(self.network.graphs_a_step, len(examples)), distributed.world_size)
        numbers = range(self.step * graphs, (self.step + 1) * graphs)[distributed.rank :: distributed.world_size]
        samples, targets = zip(*(self.sampler.draw(number, examples) for number in numbers), strict=True)
        self.sampler.seed_torch(numbers[0], distributed.device)

        loss = self.objective(samples, targets, graphs)
        self.optimizer.zero_grad()
        # DistributedDataParallel takes the mean of the processes' gradients, where their sum is wanted.
        (loss * distributed.world_size).backward()
        if not nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM).isfinite():
            remedy = "lower the learning rate" if self.step else "look for a root or a log of 0 in its layers or loss"
            raise InputError(
                f"training {self.network.arch} diverged at step {self.step}, where its gradients are NaN or infinite: "
                + remedy
            )
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.learning_rate(self.step)
        self.optimizer.step()
        if self.recipe.ema_decay:
            update_ema(self.candidate, self.network, self.recipe.ema_decay, self.step)
        self.step += 1
        return distributed.all_sum(loss.item())

    @cached_property
    def objective(self) -> nn.Module:
        """The module that computes a step's loss. It is made at the first step, after any checkpoint is loaded."""
        objective = Objective(
            self.network, self.start, self.options.loss, self.recipe.l2_sp / self.distributed.world_size
        )
        objective.to(self.distributed.device)  # A loss that is a module may have tensors of its own.
        if self.distributed.world_size > 1:
            return nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        return objective

    def _begin_decay(self) -> None:
        """Go back to the best weights if they were significantly better than the last, and add the held-out graphs."""
        if self.records and (chosen := self._chosen_record()) < len(self.records) - 1:
            log.info("Going back to the %s weights of step %d", self.network.kind, self.records[chosen]["step"])
            for network in (self.network, self.candidate):
                network.load_state_dict(self.best.state_dict())
        add_reference_points(self.network, self.split.added_in_decay)

    def _loss_learns_scale(self) -> bool:
        numbers = range(min(len(self.split.train), _SCALE_SAMPLES))
        targets = [self.sampler.draw(number, self.split.train)[1] for number in numbers]
        return learns_scale(self.options.loss, targets, self.distributed.device)

    # Validation

    @property
    def _valid(self) -> Validation:
        """The validation graphs now. Those that were held out select nothing once they have been trained on."""
        if self.split.added_in_decay and self.step > self.schedule.decay_start:
            return replace(self.split.valid, selecting=[], held_out=False)
        return self.split.valid

    def _validate(self) -> None:
        record: Record = {"step": self.step}
        if self._losses:
            record["loss"] = float(np.mean(self._losses))
        self.distributed.broadcast_buffers(self.candidate)
        self.candidate.eval()
        gate = self.candidate.gate
        of_selecting = None
        if gate and not gate.is_fixed and self._valid.selecting:
            of_gate, of_selecting = choose_radii(self.candidate, gate, self._valid, self.distributed)
            record |= of_gate
        record |= self._valid.metrics(self.candidate, self.distributed, of_selecting)
        self.network.train()

        self.records.append(record)
        self._losses = []
        if selection.last_best(self._merits()) == len(self.records) - 1:
            self.best.load_state_dict(self.candidate.state_dict())
        self._save()
        log.info("%s step %s", self.network.kind, self._describe(record))
        if self._on_validation and self.distributed.rank == 0:
            self._on_validation(self.records)

    def _merits(self) -> np.ndarray:
        """Return each record's selecting metric. Where no graphs select they all tie, and so the last record wins."""
        if not self._valid.selecting:
            return np.zeros(len(self.records))
        return self.split.valid.merits(self.records)

    def _chosen_record(self) -> int:
        return self._choose(self._merits())

    def _choose(self, merits: np.ndarray) -> int:
        if self.recipe.stable_phase:
            return selection.last_unless_beaten(merits, len(self.split.valid.selecting))
        return selection.last_best(merits)

    @property
    def telling_record(self) -> Record:
        """After `run`, the record whose metrics tell most of the weights that are kept.

        That is their own, unless the selecting graphs were trained on in the end. It is then the one that was chosen
        before.
        """
        selected_on = [record for record in self.records if "selection_tau" in record]
        if self.split.added_in_decay and selected_on:
            return selected_on[self._choose(self.split.valid.merits(selected_on))]
        return self.records[self._chosen_record()]

    def _has_stopped_improving(self) -> bool:
        was_just_validated = self.records and not self._losses
        if not (was_just_validated and self._valid.selecting and self.step < self.schedule.decay_start):
            return False
        if self.options.patience:
            return selection.validations_since_best(self._merits()) >= self.options.patience
        may_decay = self.recipe.open_ended and self.step >= self.schedule.earliest_decay
        # This goes by tau, as a top-5 slowdown stops falling long before the network stops learning.
        return may_decay and selection.has_plateaued(selection_taus(self.records), self.split.valid.count)

    # What the user sees

    def _describe(self, record: Record) -> str:
        """Put a record into words, as in "30 of 600: loss 0.6512, validation tau 0.712"."""
        may_end_early = self.recipe.open_ended and self._valid.selecting and self.step <= self.schedule.decay_start
        figures = [f"loss {record['loss']:.4g}"] if "loss" in record else []
        tau, top_5_slowdown = logged_metrics(record)
        if tau is not None:
            graphs = "held-out" if self._valid.held_out else "validation"
            figures.append(f"{graphs} {describe_metrics(tau, top_5_slowdown)}")
            ungated_tau = record.get("selection_ungated_tau", tau)
            if round(ungated_tau, 3) != round(tau, 3):
                figures.append(f"with the gate open tau {ungated_tau:.3f}")
        return f"{self.step:,} of {'at most ' if may_end_early else ''}{self.schedule.end:,}: {', '.join(figures)}"

    def _status(self) -> str:
        return f"loss {np.mean(self._losses[-_RECENT_STEPS:]):.4g}" if self._losses else ""

    # Checkpoints

    def _stored_networks(self) -> dict[str, Network]:
        networks = {"network": self.network, "best": self.best, "start": self.start}
        if self.recipe.ema_decay:
            networks["average"] = self.candidate
        return networks

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._checkpoint and self.distributed.rank == 0:
            progress = {
                "step": self.step,
                "losses": self._losses,
                "records": self.records,
                "settles_from": self.schedule.decay_start,
                "end": self.schedule.end,
            }
            write_checkpoint(self._checkpoint, self._stored_networks(), self.optimizer, progress)

    def _load(self, checkpoint: Path) -> None:
        progress = read_checkpoint(checkpoint, self._stored_networks(), self.optimizer)
        self.step = progress["step"]
        self._losses = progress["losses"]
        self.records = progress["records"]
        self.schedule.decay_start = progress.get("settles_from", self.schedule.decay_start)
        self.schedule.end = progress.get("end", self.schedule.end)
