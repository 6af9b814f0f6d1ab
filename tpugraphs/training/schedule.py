"""How long a training runs, and its learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Self

from tpugraphs.nn.scorer import Recipe

RECORDS = 20
_WARM_UP = 0.05
# A training settles for this share of the steps that it has taken until then.
SETTLING = 1 / 3
# While validation gains, an open-ended training goes on for up to this many times its recipe's steps.
STRETCH = 4


@dataclass
class Schedule:
    """After a warm-up the rate falls along a cosine. Where the recipe settles, it stays level until `settles_from`
    and then falls in a line, so that the end need not be known at the start."""

    recipe: Recipe
    settles_from: int
    end: int

    @classmethod
    def of(cls, recipe: Recipe, is_validated: bool) -> Self:
        end = recipe.steps * (STRETCH if recipe.open_ended and is_validated else 1)
        return cls(recipe, _level_steps(end) if recipe.settles else end, end)

    @property
    def interval(self) -> int:
        """The steps between two records."""
        return math.ceil(self.recipe.steps / RECORDS)

    @property
    def least(self) -> int:
        """The step before which an open-ended training does not settle: the graphs at hand are not yet learned."""
        return _level_steps(self.recipe.steps)

    def rate(self, step: int) -> float:
        warm = min(1.0, (step + 1) / (_WARM_UP * self.recipe.steps))
        if self.recipe.settles:
            return self.recipe.learning_rate * warm * min(1.0, (self.end - step) / (self.end - self.settles_from))
        return self.recipe.learning_rate * warm * (1 + math.cos(math.pi * step / self.end)) / 2

    def finish(self, step: int, within: float) -> None:
        """End no later than so many steps after this one."""
        self.end = min(self.end, step + max(math.ceil(within), 1))
        self.settles_from = min(self.settles_from, step) if self.recipe.settles else self.end


def _level_steps(steps: int) -> int:
    return int(steps / (1 + SETTLING))
