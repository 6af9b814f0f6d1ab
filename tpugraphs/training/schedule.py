"""How long a training runs, and its learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Self

from tpugraphs.nn.recipes import Recipe

# While validation improves, an open-ended training goes on for up to this many times its recipe's steps.
MAX_STRETCH = 4
_WARMUP_SHARE = 0.05
# The decay takes this share of the steps before it.
_DECAY_SHARE = 1 / 3


@dataclass
class Schedule:
    """Warmup-stable-decay (Hu et al., arXiv:2404.06395), or else warmup and a cosine.

    With a stable phase the end need not be known at the start: the linear decay can begin at any step.

    Attributes:
        recipe: It has the peak rate, and says which of the two schedules holds.
        decay_start: The first step of the decay. For a cosine it equals `end`.
        end: The number of steps.
    """

    recipe: Recipe
    decay_start: int
    end: int

    @classmethod
    def of(cls, recipe: Recipe, is_validated: bool) -> Self:
        """Plan the longest training that a recipe allows.

        Args:
            recipe: The hyperparameters.
            is_validated: Whether any graphs select the weights. Only then can an open-ended recipe stretch.

        Returns:
            The schedule.
        """
        end = recipe.steps * MAX_STRETCH if recipe.open_ended and is_validated else recipe.steps
        return cls(recipe, _steps_before_decay(end) if recipe.stable_phase else end, end)

    @property
    def earliest_decay(self) -> int:
        """The step before which an open-ended training does not decay, as the training graphs are not yet learned."""
        return _steps_before_decay(self.recipe.steps)

    def learning_rate(self, step: int) -> float:
        """Return the learning rate.

        Args:
            step: The step's number, from 0.

        Returns:
            The rate.
        """
        rate = self.recipe.learning_rate * min(1.0, (step + 1) / (_WARMUP_SHARE * self.recipe.steps))
        if self.recipe.stable_phase:
            return rate * min(1.0, (self.end - step) / (self.end - self.decay_start))
        return rate * (1 + math.cos(math.pi * step / self.end)) / 2

    def decay_from(self, step: int) -> None:
        """End the stable phase early.

        Args:
            step: The next step, which is the first of the decay.
        """
        decay_steps = math.ceil(_DECAY_SHARE * max(step, self.earliest_decay))
        self.end = min(self.end, step + max(decay_steps, 1))
        self.decay_start = step


def _steps_before_decay(steps: int) -> int:
    return int(steps / (1 + _DECAY_SHARE))
