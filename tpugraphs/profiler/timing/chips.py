"""The chips that a program can be timed on, with their rates and how far to trust those."""

import json
import math
import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import Displayed, Table, some_names
from tpugraphs._base.errors import InputError, naming, wrong_kind
from tpugraphs._base.outputs import writing
from tpugraphs.analytical.target import target_named
from tpugraphs.data.saved_configs import DAMAGE, check_header, stamp
from tpugraphs.profiler.timing.calibrations import Calibration, Error
from tpugraphs.profiler.timing.hardware import HARDWARE, Hardware
from tpugraphs.profiler.timing.rates import Rates

SHIPPED = Path(__file__).with_name("rates.json")
_MAX_BYTES = 1 << 20
# A chip without memory on it, or without a second core, spends no time on these.
_MAY_BE_ZERO = ("prefetch", "one_core")


@dataclass(frozen=True)
class Check:
    """The median factor between estimate and measurement, on programs or kernels that were left out of the fit."""

    factor: float
    of: str  # what those were


@dataclass(frozen=True, repr=False)
class Chip(Displayed):
    """A TPU's rates, as they are shipped or as `calibrate` has fitted them. `profile` takes it as `tpu`."""

    hardware: Hardware
    rates: Rates
    measurements: int = 0  # on this chip, that the shipped rates were fitted to
    checks: tuple[Check, ...] = ()  # of the shipped rates
    calibration: Calibration | None = None

    @property
    def name(self) -> str:
        return self.hardware.name

    @property
    def error_before(self) -> float | None:
        """On programs that its calibration left out: 0.1 is a factor of 1.1. None if none could be left out."""
        return self.calibration.errors[0].before if self.calibration and self.calibration.folds else None

    @property
    def error_after(self) -> float | None:
        return self.calibration.errors[0].after if self.calibration and self.calibration.folds else None

    @property
    def moved(self) -> dict[str, float]:
        """By a rate's name: the factor by which its calibration changed its time."""
        return self.calibration.moved(self.rates) if self.calibration else {}

    @property
    def basis(self) -> str:
        """Where the rates come from and how well they do, in a sentence or two."""
        name = self.name
        if self.calibration:
            return self.calibration.basis(name, self.rates)
        if self.measurements:
            origin = f"The rates of {name} are fitted to {self.measurements:,} measurements on it."
        else:
            origin = f"The rates of {name} are only its published ones, at the share that other chips reach of theirs."
        if not self.checks:
            return f"{origin} No program has been checked on it."
        factors = ", and ".join(f"{check.factor:.2f} on {check.of}" for check in self.checks)
        return f"{origin} Left out of the fit, the median factor between estimate and measurement was {factors}."

    def to_dict(self) -> dict[str, Any]:
        found = {"error_before": self.error_before, "error_after": self.error_after, "moved": self.moved}
        return self._stored() | found | {"basis": self.basis}

    def save(self, path: PathLike) -> None:
        """Write it as JSON. The file's name then serves as `tpu`."""
        with writing(path) as scratch:
            scratch.write_text(json.dumps(stamp("chip") | self._stored(), indent=1) + "\n", encoding="utf-8")

    def _stored(self) -> dict[str, Any]:
        fit = self.calibration
        return {
            "tpu": self.name,
            "rates": self.rates._asdict(),
            "measurements": self.measurements,
            "checks": list(map(asdict, self.checks)),
            "calibration": fit
            and asdict(fit)
            | {"start": fit.start._asdict(), "errors": [it._asdict() for it in fit.errors], "notes": list(fit.notes)},
        }

    def _tables(self) -> list[Table]:
        if self.calibration:
            return self.calibration.tables(self.name, self.rates)
        return [Table(self.name, notes=[self.basis], wraps=True)]


def chip_of(tpu: str | PathLike | Chip) -> Chip:
    """From a chip's name, a saved chip's file, or a chip."""
    if isinstance(tpu, Chip):
        return tpu
    if not isinstance(tpu, str | os.PathLike):
        raise wrong_kind(f"a TPU's name ({', '.join(HARDWARE)}), a calibrated chip or its file", tpu)
    if tpu in HARDWARE:
        return chip_named(str(tpu))
    file = as_path(tpu)
    if isinstance(tpu, str) and file.stem == tpu and not (tpu and os.path.lexists(file)):
        raise InputError(f"there is no TPU {tpu!r}: choose from {', '.join(HARDWARE)}, or give a saved chip's file")
    with naming(tpu):
        return _read(file)


def chip_named(name: str) -> Chip:
    return _shipped()[target_named(name).name]


@cache
def _shipped() -> dict[str, Chip]:
    chips = json.loads(SHIPPED.read_text(encoding="utf-8"))["chips"]
    return {name: _chip(content | {"tpu": name, "calibration": None}) for name, content in chips.items()}


def _read(file: Path) -> Chip:
    with file.open("rb") as stream:
        data = stream.read(_MAX_BYTES)
    try:
        content = json.loads(data) if b"tpugraphs chip" in data.replace(b"\0", b"") else None
        check_header(content, "chip", None)
        return _chip(content)
    except InputError:
        raise
    except (*DAMAGE, RecursionError) as error:
        raise InputError(f"the chip is damaged ({type(error).__name__}: {error})") from None


def _chip(content: Any) -> Chip:
    checks = tuple(Check(float(each["factor"]), str(each["of"])) for each in content["checks"])
    hardware, rates, fit = HARDWARE[target_named(content["tpu"]).name], _rates(content["rates"]), content["calibration"]
    return Chip(hardware, rates, int(content["measurements"]), checks, _calibration(fit) if fit else None)


def _calibration(content: Any) -> Calibration:
    first, *others = (
        Error(str(it["of"]), int(it["programs"]), float(it["before"]), float(it["after"])) for it in content["errors"]
    )
    counts, notes = (int(content["programs"]), int(content["folds"])), tuple(map(str, content["notes"]))
    return Calibration(_rates(content["start"]), bool(content["starts_from_shipped"]), *counts, (first, *others), notes)


def _rates(named: Any) -> Rates:
    if odd := sorted(named.keys() ^ set(Rates._fields)):
        raise InputError(f"the chip is damaged: these rates are missing or unknown: {some_names(odd)}")
    for name, rate in named.items():
        if type(rate) not in (int, float) or not 0 <= rate < math.inf or (rate == 0 and name not in _MAY_BE_ZERO):
            raise InputError(f"the chip is damaged: its rate {name} must be a time in seconds, not {rate!r}")
    return Rates(**{name: float(rate) for name, rate in named.items()})
