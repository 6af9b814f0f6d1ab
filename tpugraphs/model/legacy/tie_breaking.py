"""How a layout network from before release 1.3 parts near ties where its gate is closed."""

from torch import Tensor

# If the network expects a site to be slower by about the second share of the time, all sites together add the first.
_MAX_TOTAL = 3e-4
_EXCESS_SCALE = 3e-3


def with_ties_broken(analytical: Tensor, learned: Tensor, sites: int) -> Tensor:
    """Add `3e-4 / sites * tanh(predicted excess / 3e-3)` to each analytical cost.

    Args:
        analytical: (states,) costs, as shares of the default's runtime.
        learned: (states,) the network's.
        sites: How many the graph has.

    Returns:
        (states,) costs.
    """
    excess = ((learned.detach() - analytical).relu() / _EXCESS_SCALE).tanh()
    return analytical + _MAX_TOTAL / sites * excess
