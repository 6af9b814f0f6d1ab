"""Running code under a seed, without touching the caller's random numbers."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch


def fork_rng(device: torch.device) -> AbstractContextManager[None]:
    """Restore torch's generators when a block ends.

    Args:
        device: Where the block runs. A GPU's generator is restored beside the CPU's.

    Returns:
        The context manager.
    """
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's, NumPy's and Python's generators for a block, and restore them after it.

    Args:
        seed: The seed of all three, as a user's class may draw from any of them.

    Yields:
        Nothing.
    """
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
