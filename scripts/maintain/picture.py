"""The README's picture: python -m scripts.maintain.picture"""

from matplotlib.figure import Figure

import tpugraphs as tg
from scripts.results.recipes import REPOSITORY
from scripts.results.steps import convolutional
from tpugraphs._base.display import format_duration

if __name__ == "__main__":
    step, arguments = convolutional(batch=100)
    profile = tg.profile(step, *arguments)
    advice = profile.advice[0]
    figure = Figure((9, 3.6), layout="constrained")
    tg.plots.profile(profile, ax := figure.subplots())
    ax.set_title(f"An estimated {format_duration(profile.seconds)} a step on TPU v3", loc="left")
    advised = f"{advice.change}:\n{advice.outcome}"
    ax.text(0.98, 0.2, advised, transform=ax.transAxes, ha="right", bbox={"facecolor": "white", "edgecolor": "grey"})
    figure.savefig(REPOSITORY / "docs" / "profile.png", dpi=100)
