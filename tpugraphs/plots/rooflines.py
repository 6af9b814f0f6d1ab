"""Each kernel's speed beside the most that the chip allows for its traffic."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tpugraphs._base.display import byte_count, flop_count
from tpugraphs.plots.axes import GREY, prepare
from tpugraphs.plots.profiles import COLOURS, checked
from tpugraphs.profiler.costs import Cost, summed
from tpugraphs.profiler.result import Profile

SIZE = 8, 4.4
# In square points: of a dot that has all the time, and of the smallest.
_WHOLE_AREA, _LEAST_AREA = 3000, 6
# Kernels with less of the time are drawn only if they lie within the range of the others.
_LEAST_SHARE = 0.001
_TERA = 1e12


def roofline(profile: Profile, ax: Axes | None = None) -> Figure:
    """FLOPs a second against FLOPs a byte. Like kernels share a dot, whose area is their share of the time."""
    alike = summed(checked(profile).ops, lambda op: (op.flops, op.bytes_moved, op.bound))
    rows = [row for row in alike if row.flops and row.bytes_moved and row.known_seconds]
    hidden = 1 - sum(row.known_seconds for row in rows) / sum(row.known_seconds for row in alike)
    title = f"Roofline on TPU {profile.tpu}, from {'measured' if profile.program else 'estimated'} times"
    title += f"\nKernels with no FLOPs or no traffic, which take {hidden:.0%} of the time, are not shown" * (
        hidden >= 0.005
    )
    figure, ax = prepare(ax, title, SIZE)
    points = np.array(list(map(_point, rows))).reshape(-1, 2)
    intensities, speeds = points.T
    shares = np.array([row.known_seconds for row in rows]) / profile.known_seconds
    colours = [COLOURS[row.bound] for row in rows]
    ax.scatter(intensities, speeds, (_WHOLE_AREA * shares).clip(_LEAST_AREA), colours, alpha=0.6, linewidths=0)
    keys = [
        Line2D([], [], ls="", marker="o", color=COLOURS[it], label=it)
        for it in dict.fromkeys(row.bound for row in rows)
    ]
    in_view = points[shares >= _LEAST_SHARE]
    if profile.flops and profile.bytes_moved:
        whole = profile.flops / profile.bytes_moved, profile.flops / profile.known_seconds / _TERA
        keys += ax.plot(*whole, ls="", marker="+", ms=12, mew=2, color="black", label="the whole program")
        in_view = np.vstack([in_view, whole])
    _draw_roof(profile, ax, *in_view.T)
    if keys:
        ax.legend(handles=keys, title="bound by", loc="lower right", fontsize=8, title_fontsize=8, frameon=False)
    return figure


def _point(row: Cost) -> tuple[float, float]:
    return row.flops / row.bytes_moved, row.flops / row.known_seconds / _TERA


def _draw_roof(profile: Profile, ax: Axes, intensities: np.ndarray, speeds: np.ndarray) -> None:
    """And set the axes, so that they hold its ridge and these points."""
    peak, bandwidth = profile.peak_flops, profile.hardware.target.bytes_per_second
    ridge = peak / bandwidth
    corners = np.array([intensities.min(initial=ridge / 30) / 3, ridge, intensities.max(initial=ridge * 3) * 3])
    roof = np.minimum(corners * bandwidth, peak) / _TERA
    ax.plot(corners, roof, color=GREY)
    ax.text(corners[2], 1.2 * roof[2], f"{flop_count(peak)}/s, {byte_count(bandwidth)}/s", ha="right", fontsize=8)
    ax.set(xscale="log", yscale="log", xlabel="FLOPs for each byte to or from memory", ylabel="TFLOP/s")
    ax.set(xlim=corners[[0, 2]], ylim=(speeds.min(initial=roof[0]) / 2, 3 * roof[2]))
