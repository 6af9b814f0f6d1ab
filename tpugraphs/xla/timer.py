"""`Timer`: a config's cost as measured on the local JAX device."""

import time
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.xla.calls import Function
from tpugraphs.xla.conversion import first_line
from tpugraphs.xla.tracing import TracedFunction

_WARMUP_CALLS = 2
# A quick function is called several times in a row for one sample, so that reading the clock does not count.
_MIN_SAMPLE_SECONDS = 0.01


class Timer:
    """Measure a config's runtime in seconds, by running a JAX function on the default device.

    Call the timer with a config. It compiles the function with those layouts, calls it twice to warm up, and returns
    the median of `repeats` samples. A sample is the mean wall-clock time of enough calls to fill 10 ms, each of which
    is waited for. The timer is tested on the CPU, and has not run on a TPU.

    Args:
        function: The JAX function, jitted or not.
        *args: Its positional arguments. A `jax.ShapeDtypeStruct` becomes an array: random if its type is
            floating-point, and zeros otherwise.
        repeats: The number of samples for each config, at least 2.
        **kwargs: The function's keyword arguments. Bind one named `repeats` with `functools.partial`.

    Attributes:
        device: JAX's name for the type of device, such as "cpu" or "TPU v4".
        last_error: Why the last call returned None, or None if it succeeded.

    Raises:
        InputError: If `repeats` is below 2, or JAX cannot trace the function.

    Example:
        Time the configs that a tuner proposes::

            tuner = tg.Tuner(tg.from_jax(step, weights, batch))
            timer = tg.xla.Timer(step, weights, batch)
            for _ in range(10):
                config = tuner.ask()
                tuner.tell(config, timer(config), noise=timer.noise)
    """

    def __init__(self, function: Function, *args: Any, repeats: int = 9, **kwargs: Any) -> None:
        if repeats < 2:
            raise InputError(f"timing needs at least 2 repeats, not {repeats}")
        self._traced = TracedFunction(function, args, kwargs)
        rng = np.random.default_rng(0)
        self._arrays = [_to_device(value, rng) for value in self._traced.call.arrays]
        self._repeats = repeats
        self._relative_spreads: list[float] = []
        self.device: str = jax.devices()[0].device_kind
        self.last_error: str | None = None

    @property
    def noise(self) -> float:
        """The samples' interquartile range over their median, averaged over the configs timed so far, or 0."""
        return float(np.mean(self._relative_spreads)) if self._relative_spreads else 0.0

    def __call__(self, config: LayoutConfig) -> float | None:
        """Time the function with a config's layouts forced.

        Args:
            config: A layout config of the graph that `tg.from_jax` gives for the same function and arguments.

        Returns:
            The median seconds of one call. None if it fails to compile or to run; `last_error` says why.

        Raises:
            InputError: If the config is of another program.
        """
        self.last_error = None
        function = jax.jit(self._traced.forced(config))
        try:
            warmup_seconds = [self._sample(function, 1) for _ in range(_WARMUP_CALLS)]
            calls_per_sample = 1 + int(_MIN_SAMPLE_SECONDS / warmup_seconds[-1])
            samples = [self._sample(function, calls_per_sample) for _ in range(self._repeats)]
        except jax.errors.JaxRuntimeError as error:
            self.last_error = first_line(error)
            return None
        lower_quartile, median, upper_quartile = np.percentile(samples, [25, 50, 75])
        self._relative_spreads.append((upper_quartile - lower_quartile) / median)
        return float(median)

    def _sample(self, function: Function, calls: int) -> float:
        """Return the mean seconds of this many calls."""
        start = time.perf_counter()
        for _ in range(calls):
            jax.block_until_ready(function(*self._arrays))
        return (time.perf_counter() - start) / calls

    def close(self) -> None:
        """Do nothing. With this method, a `Timer` can be used wherever an `Estimator` is."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _to_device(value: Any, rng: np.random.Generator) -> jax.Array:
    """Put an array on the device, or make one up for a `jax.ShapeDtypeStruct`."""
    if not isinstance(value, jax.ShapeDtypeStruct):
        return jax.device_put(value)
    if jnp.issubdtype(value.dtype, jnp.floating):
        return jnp.asarray(0.1 * rng.standard_normal(value.shape, np.float32), value.dtype, device=value.sharding)
    return jnp.zeros(value.shape, value.dtype, device=value.sharding)
