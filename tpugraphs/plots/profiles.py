"""Where a program's time goes."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tpugraphs._base.display import duration, printable
from tpugraphs._base.errors import wrong_kind
from tpugraphs.plots.axes import BLUE, GREY, ORANGE, prepare, text
from tpugraphs.profiler.costs import Cost, total
from tpugraphs.profiler.op_costs import SPENT_ON
from tpugraphs.profiler.result import Profile
from tpugraphs.profiler.tables import place

_BARS = 10
_LONGEST_LABEL = 44
COLOURS = {
    "memory": BLUE,
    "matrix unit": "#8fbfe0",
    "vector unit": "#5aae8b",
    "serial steps": "#8c6bb1",
    "links": "#d9b500",
    "padding": ORANGE,
    "copies": "#b2182b",
    "overhead": GREY,
}


def profile(profile: Profile, ax: Axes | None = None) -> Figure:
    """The ten costliest source lines and the rest as one, split by what the time is spent on.

    Repeated layers are together, and without source lines it shows opcodes. Memory and the matrix unit are drawn
    without their padding.
    """
    rows = checked(profile).folded_lines or profile.opcodes
    bars = [(_shortened(place(row) if profile.lines else row.op), row) for row in rows[:_BARS]]
    if rest := rows[_BARS:]:
        bars.append((f"{len(rest):,} others", total(rest)))
    title = (
        f"{_shortened(printable(profile.name))}, {profile.setting}\n{textwrap.fill(printable(profile.estimate), 80)}"
    )
    figure, ax = prepare(ax, title, figure_size(profile))
    ends = [0.0] * len(bars)
    for name, colour in COLOURS.items():
        if any(widths := [1e3 * _parts(row)[name] for _, row in bars]):
            ax.barh(range(len(bars)), widths, left=ends, color=colour, label=name)
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
    if measured := [(1e3 * row.known_seconds, at) for at, (_, row) in enumerate(bars) if row.measured_seconds]:
        ax.plot(*zip(*measured, strict=True), "D", markersize=4, color="black", label="measured")
    ends = [max(end, 1e3 * row.known_seconds) for end, (_, row) in zip(ends, bars, strict=True)]
    for position, (end, (_, row)) in enumerate(zip(ends, bars, strict=True)):
        ax.text(end, position, f"  {duration(row.known_seconds)}", va="center", fontsize=8)
    ax.set_yticks(range(len(bars)), [text(name) for name, _ in bars], fontsize=8)
    ax.set(
        xlabel="milliseconds" if measured else "estimated milliseconds",
        xlim=(0, 1.18 * max(ends)),
        ylim=(len(bars) - 0.4, -1.6),
    )
    ax.legend(loc="upper left", ncols=len(COLOURS) + 1, fontsize=8, frameon=False, handlelength=1, columnspacing=1)
    return figure


def checked(profile: Profile) -> Profile:
    if not isinstance(profile, Profile):
        raise wrong_kind("a profile, as `profile` returns", profile)
    return profile


def figure_size(profile: Profile) -> tuple[float, float]:
    return 8, 1.6 + 0.27 * min(len(profile.folded_lines or profile.opcodes), _BARS + 1)


def _parts(row: Cost) -> dict[str, float]:
    return {name: getattr(row, field) for name, field in SPENT_ON.items()} | {
        "memory": row.memory_seconds - row.memory_padding_seconds,
        "matrix unit": row.matrix_seconds - row.matrix_padding_seconds,
        "padding": row.padding_seconds,
    }


def _shortened(name: str) -> str:
    """A scope ends with its most telling part."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 3]}...{name[-half:]}"
