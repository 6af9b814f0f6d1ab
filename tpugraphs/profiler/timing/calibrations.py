"""What a calibration did to a chip's rates, and how well it did."""

from dataclasses import dataclass
from typing import NamedTuple

from tpugraphs._base.display import Table, counted
from tpugraphs.profiler.timing.rates import Rates

_MEANINGS = {
    "read": "a byte read from main memory",
    "write": "a byte written to main memory",
    "near": "a byte of the memory on the chip",
    "row": "a row through the matrix unit",
    "emulated_row": "converting such a row from f16",
    "vector": "a vector op",
    "transcendental": "a transcendental op",
    "shuffle": "a shuffle across lanes",
    "conversion": "converting a register of f16",
    "fetch": "a gather's small read",
    "update": "a scatter's small write",
    "link": "a byte over a link",
    "hop": "a wait for another device",
    "launch": "starting a kernel",
    "transfer": "starting a transfer",
    "program": "starting a program",
    "fill": "a kernel's first tiles",
    "prefetch": "a program's first operand",
    "one_core": "work before both cores share it",
}


class Error(NamedTuple):
    """The geometric mean, over programs, of the factor between estimate and measurement, less 1."""

    of: str  # "whole programs", or "kernels", which count by their time within a program
    programs: int
    before: float
    after: float


@dataclass(frozen=True)
class Calibration:
    start: Rates
    starts_from_shipped: bool
    programs: int
    folds: int  # each of which was left out of a fit in turn. With 0, the errors are on what was fitted
    errors: tuple[Error, ...]
    notes: tuple[str, ...]

    def moved(self, rates: Rates) -> dict[str, float]:
        """The factor on the time of each rate that is no longer the same."""
        return {name: now / was for name, now, was in zip(Rates._fields, rates, self.start, strict=True) if now != was}

    def basis(self, tpu: str, rates: Rates) -> str:
        start = "the shipped ones" if self.starts_from_shipped else "those of an earlier calibration"
        programs, moved = counted(self.programs, "measured program"), len(self.moved(rates))
        origin = f"The rates of {tpu} are {start}, of which a calibration on {programs} moved {moved or 'none'}."
        if not self.folds:
            return f"{origin} Those were too few to leave any out, so the error on other programs is not known."
        error = self.errors[0]
        return f"{origin} On {error.of} left out of it, the error went from {error.before:.1%} to {error.after:.1%}."

    def tables(self, tpu: str, rates: Rates) -> list[Table]:
        if self.folds:
            judged = f"Error on programs left out of the fit, in {self.folds} folds"
        else:
            judged = "Error on the very programs that were fitted: they are too few to leave any out"
        errors = [[it.of, it.programs, f"{it.before:.1%}", f"{it.after:.1%}"] for it in self.errors]
        meaning = "An error is the geometric mean of the factor between estimate and measurement, less 1."
        moved = [[name, _MEANINGS[name], f"x {factor:.3g}"] for name, factor in self.moved(rates).items()]
        changes = f"Rates that moved; the other {len(rates) - len(moved)} are the same" if moved else "No rate moved."
        return [
            Table(f"{tpu}, calibrated on {counted(self.programs, 'program')}"),
            Table(judged, ["measured", "programs", "before", "after"], errors, [meaning], wraps=True),
            Table(changes, ["rate", "is the time of", "change"], moved, self.notes, wraps=True),
        ]
