"""Default hyperparameters and batch sizes. They follow from the amount of training data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugraphs.nn.features.layout import LayoutFeatures

_MAX_DEFAULT_STEPS = 20_000
# The learning rates below are for this width, and are lowered for a wider network.
_BASE_WIDTH = 32

_LAYOUT_STEPS_FOR_ONE_GRAPH = 300
_LAYOUT_STATES_PER_PASS = 100_000  # in one layer
_LAYOUT_CONFIGS_PER_STEP = 2048
_MAX_COLOURS_TIMES_CONFIGS = 2_000_000

_TILE_STEPS_FOR_ONE_KERNEL = 70
# Workers times configs: of one kernel in a training step, and of one pass in scoring.
TILE_STATES_PER_STEP = 1024
TILE_STATES_PER_PASS = 8192
MAX_TILE_CONFIGS_PER_STEP = 64


@dataclass(frozen=True)
class Recipe:
    """How a network is trained. The user's options override the first three fields.

    Attributes:
        steps: The number of optimizer steps.
        learning_rate: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        resolution: The difference in log runtime that the loss takes for a near tie, as a share of the labels' noise.
        ema_decay: The decay of an exponential moving average (EMA) of the weights, which is then what is validated and
            kept. 0 is for none.
        l2_sp: The weight of the squared distance from the starting weights in the loss (L2-SP, Li et al.,
            arXiv:1802.01483).
        stable_phase: Whether the learning rate follows warmup-stable-decay, and not warmup and a cosine. Programs can
            then be held out until the decay. Such a training starts from a model that is worth validating, and selects
            weights by the tau of a submission.
        open_ended: Whether the stable phase goes on beyond `steps` for as long as validation improves.
    """

    steps: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    resolution: float = 1.0
    ema_decay: float = 0.0
    l2_sp: float = 0.0
    stable_phase: bool = False
    open_ended: bool = False


def default_recipe(num_graphs: int, min_steps: int) -> Recipe:
    """Return the recipe of a network that has none of its own, such as a user's module.

    Args:
        num_graphs: The number of training graphs. More graphs earn more epochs.
        min_steps: The number of steps for a handful of graphs.

    Returns:
        The recipe.
    """
    return Recipe(steps=int(np.clip(2.5 * num_graphs**1.5, min_steps, _MAX_DEFAULT_STEPS)))


def layout_settings(num_graphs: int) -> dict[str, Any]:
    """Return the layout network's settings that differ from its constructor's.

    Args:
        num_graphs: The number of training graphs.

    Returns:
        Keyword arguments of `LayoutGNN`.
    """
    return {"width": 64} if num_graphs >= 40 else {}


def layout_recipe(num_graphs: int, width: int, from_scratch: bool) -> Recipe:
    """Return the layout network's recipe.

    Args:
        num_graphs: The number of training graphs.
        width: The size of a state.
        from_scratch: False for fine-tuning, which takes half the learning rate.

    Returns:
        The recipe.
    """
    return Recipe(
        steps=round(_LAYOUT_STEPS_FOR_ONE_GRAPH * math.sqrt(num_graphs)),
        learning_rate=(6e-3 if from_scratch else 3e-3) * min(_BASE_WIDTH / width, 1) ** 0.5,
        weight_decay=0.3,
        resolution=0.3,
        ema_decay=0.995,
        stable_phase=True,
        open_ended=True,
    )


def layout_configs_a_step(features: LayoutFeatures, layers: int) -> int:
    """Return how many configs of a layout graph a training step takes.

    Further configs bring few further states. So up to a size, a step takes a quarter of the configs or more.

    Args:
        features: The graph's features.
        layers: The network's number of layers.

    Returns:
        A number of at least 16, which may exceed the graph's.
    """
    is_small = len(features.options) <= 16 * _LAYOUT_CONFIGS_PER_STEP
    wanted = 4 * _LAYOUT_CONFIGS_PER_STEP if is_small else _LAYOUT_CONFIGS_PER_STEP
    return max(min(wanted, _MAX_COLOURS_TIMES_CONFIGS // count_colours(features, layers)), 16)


def count_colours(features: LayoutFeatures, layers: int) -> int:
    """Count the groups of nodes that are alike under every config, which is a layout graph's size to the network.

    Args:
        features: The graph's features.
        layers: The network's number of layers.

    Returns:
        The number of colours in the last layer, and 1 for a graph with no site.
    """
    if not len(features.site_nodes):
        return 1
    return len(features.refinement(layers).colourings[-1].dependency_set)


def layout_states_per_pass(width: int) -> float:
    """Return how many states one layer of the layout network may have in scoring, which bounds its memory.

    Args:
        width: The size of a state.

    Returns:
        The number of states.
    """
    return _LAYOUT_STATES_PER_PASS * _BASE_WIDTH / max(width, _BASE_WIDTH)


def tile_settings(num_kernels: int) -> dict[str, Any]:
    """Return the tile network's settings that differ from its constructor's.

    Args:
        num_kernels: The number of training kernels.

    Returns:
        Keyword arguments of `TileGNN`.
    """
    return {"width": 48} if num_kernels >= 1000 else {}


def tile_recipe(num_kernels: int, width: int, from_scratch: bool) -> Recipe:
    """Return the tile network's recipe.

    Args:
        num_kernels: The number of training kernels. The starting weights count for less as it grows.
        width: The size of a state.
        from_scratch: False for fine-tuning, which takes half the learning rate.

    Returns:
        The recipe.
    """
    return Recipe(
        steps=round(_TILE_STEPS_FOR_ONE_KERNEL * math.sqrt(num_kernels)),
        learning_rate=(1e-2 if from_scratch else 5e-3) * min(_BASE_WIDTH / width, 1),
        weight_decay=0.0,
        l2_sp=8e-3 / num_kernels,
        stable_phase=True,
        open_ended=True,
    )
