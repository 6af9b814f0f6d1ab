"""A report as one HTML page that needs no other file."""

import base64
import html
import io
import math
import warnings

from matplotlib.figure import Figure

from tpugraphs.display import number, printable
from tpugraphs.evaluation.report import Report
from tpugraphs.io.atomic import PathLike, replacing
from tpugraphs.plots.results import draw_ranks

_MOST_PLOTS = 24
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>tpugraphs evaluation</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: right }
tr > :first-child { text-align: left; padding-left: 0; overflow-wrap: anywhere }
img { width: 340px; max-width: 100% }
</style>
<h1>Evaluation</h1>
<p>Tau is Kendall's tau-b between scores and runtimes. Pairs is the share of pairs in the right order. Top-k is
the slowdown of the fastest of the k best-scored configs, over the fastest of all.</p>
"""


def write_report(report: Report, path: PathLike) -> None:
    """The report's tables, and predicted against true rank for its 24 graphs with the lowest tau."""
    worst = sorted(report.graphs, key=lambda it: math.inf if math.isnan(it.tau) else it.tau)[:_MOST_PLOTS]
    images = []
    for result in worst:
        assert result._ranks is not None
        figure, image = Figure((4, 4), layout="constrained"), io.BytesIO()
        name = printable(result.name)[:38]
        draw_ranks(result._ranks, f"{name}\n{result.collection}, tau {number(result.tau)}", figure.subplots())
        # A name may have letters that matplotlib's font lacks. The table and the alt text still show them.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            figure.savefig(image, format="png", dpi=120)
        source = base64.b64encode(image.getvalue()).decode()
        images.append(f'<img alt="{html.escape(printable(result.name))}" src="data:image/png;base64,{source}">')
    heading = f"<h2>Predicted against true rank</h2><p>{len(worst)} graphs, lowest tau first.</p>"
    with replacing(path) as scratch:
        scratch.write_text(_HEAD + report._repr_html_() + heading + "\n".join(images) + "</html>\n", encoding="utf-8")
