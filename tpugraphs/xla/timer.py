"""A config's cost as measured on the JAX device at hand."""

import time
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.xla.calls import Function
from tpugraphs.xla.conversion import first_line
from tpugraphs.xla.tracing import Traced

_WARM_UP_CALLS = 2
# A quick function is called several times in a row, so that the clock's own cost does not count.
_SAMPLE_SECONDS = 0.01


class Timer:
    """Runs `function(*args, **kwargs)` on JAX's default device, and returns the median seconds of `repeats` samples.

    A `jax.ShapeDtypeStruct` becomes an array: random if it is floating, else zeros. A config that fails to
    compile or run gives None, with the reason in `last_error`.
    """

    def __init__(self, function: Function, *args: Any, repeats: int = 9, **kwargs: Any) -> None:
        if repeats < 2:
            raise InputError(f"timing needs at least 2 repeats, not {repeats}")
        self._traced = Traced(function, args, kwargs)
        rng = np.random.default_rng(0)
        self._args = [_on_device(value, rng) for value in self._traced.call.arrays]
        self._repeats = repeats
        self._spreads: list[float] = []
        self.device: str = jax.devices()[0].device_kind
        self.last_error: str | None = None

    @property
    def noise(self) -> float:
        """The samples' interquartile range over their median: the mean for the configs timed so far."""
        return float(np.mean(self._spreads)) if self._spreads else 0.0

    def __call__(self, config: LayoutConfig) -> float | None:
        self.last_error = None
        function = jax.jit(self._traced.forced(config))
        try:
            warm = [self._sample(function, 1) for _ in range(_WARM_UP_CALLS)][-1]
            calls = 1 + int(_SAMPLE_SECONDS / warm)
            samples = [self._sample(function, calls) for _ in range(self._repeats)]
        except jax.errors.JaxRuntimeError as error:
            self.last_error = first_line(error)
            return None
        low, median, high = np.percentile(samples, [25, 50, 75])
        self._spreads.append((high - low) / median)
        return float(median)

    def _sample(self, function: Function, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            jax.block_until_ready(function(*self._args))
        return (time.perf_counter() - start) / calls

    def close(self) -> None:
        """Nothing to end. A `Timer` can stand wherever an `Estimator` does."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _on_device(value: Any, rng: np.random.Generator) -> jax.Array:
    if not isinstance(value, jax.ShapeDtypeStruct):
        return jax.device_put(value)
    if jnp.issubdtype(value.dtype, jnp.floating):
        return jnp.asarray(0.1 * rng.standard_normal(value.shape, np.float32), value.dtype, device=value.sharding)
    return jnp.zeros(value.shape, value.dtype, device=value.sharding)
