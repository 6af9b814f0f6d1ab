"""How a layout network from before release 1.3 parts near ties where its gate is closed."""

from torch import Tensor

# If the network expects a site to be slower by about the second share of the time, all sites together add the first.
_WARNINGS = 3e-4
_ALARMING = 3e-3


def with_ties_broken(analytical: Tensor, learned: Tensor, sites: int) -> Tensor:
    """The analytical costs, with a little more where the network expects a higher one.

    Args:
        analytical: (states,) costs, as shares of the default's time.
        learned: (states,) the network's.
        sites: How many the graph has.
    """
    alarm = ((learned.detach() - analytical).relu() / _ALARMING).tanh()
    return analytical + _WARNINGS / sites * alarm
