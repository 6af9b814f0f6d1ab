"""The chips that a program can be timed on, with their rates and how far to trust those."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tpugraphs.io.atomic import PathLike
from tpugraphs.physics.target import target_named
from tpugraphs.timing.hardware import HARDWARE, Hardware
from tpugraphs.timing.rates import Rates

SHIPPED = Path(__file__).with_name("rates.json")


@dataclass(frozen=True)
class Check:
    """The median factor between estimate and measurement, on programs or kernels that were left out of the fit."""

    factor: float
    of: str  # what those were


@dataclass(frozen=True)
class Chip:
    hardware: Hardware
    rates: Rates
    measurements: int = 0  # on this chip, that the rates were fitted to
    checks: tuple[Check, ...] = ()

    @property
    def basis(self) -> str:
        """Where the rates come from and how well they do, in a sentence or two."""
        name = self.hardware.name
        if self.measurements:
            origin = f"The rates of {name} are fitted to {self.measurements:,} measurements on it."
        else:
            origin = f"The rates of {name} are only its published ones, at the share that other chips reach of theirs."
        if not self.checks:
            return f"{origin} No program has been checked on it."
        factors = ", and ".join(f"{check.factor:.2f} on {check.of}" for check in self.checks)
        return f"{origin} Left out of the fit, the median factor between estimate and measurement was {factors}."


def chip_of(tpu: str | PathLike | Chip) -> Chip:
    """From a chip's name, a saved chip's file, or a chip."""
    return tpu if isinstance(tpu, Chip) else chip_named(str(tpu))


def chip_named(name: str) -> Chip:
    return _shipped()[target_named(name).name]


@cache
def _shipped() -> dict[str, Chip]:
    return {
        name: Chip(
            HARDWARE[name], Rates(**it["rates"]), it["measurements"], tuple(Check(**each) for each in it["checks"])
        )
        for name, it in json.loads(SHIPPED.read_text(encoding="utf-8"))["chips"].items()
    }
