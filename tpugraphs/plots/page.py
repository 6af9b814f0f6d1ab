"""A report as one HTML page that needs no other file."""

import base64
import html
import io
import math
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import number, printable
from tpugraphs._base.errors import wrong_kind
from tpugraphs._base.outputs import writing
from tpugraphs.evaluation.report import Report
from tpugraphs.plots import profiles, rooflines
from tpugraphs.plots.results import draw_ranks
from tpugraphs.profiler.changes import Changes
from tpugraphs.profiler.result import Profile
from tpugraphs.profiler.tables import ops_table

_MOST_PLOTS = 24
_MOST_ROWS, _MOST_OPS = 20, 5000
# Nothing but the page's own style and images may load or run.
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 80em; margin: 2em auto; padding: 0 1em; color: #222 }
p { overflow-wrap: break-word }
p:has(b) { margin: 1.8em 0 .4em }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: right; vertical-align: top }
th { white-space: nowrap }
td { max-width: 38em; overflow-wrap: break-word }
tr > :first-child { text-align: left; padding-left: 0 }
img { width: 340px; max-width: 100% }
summary { margin: 1.8em 0 0; font-weight: bold; cursor: pointer }
.profile img { width: 800px; margin-top: 1.8em }
.profile p { margin-block: .3em }
.profile p:has(b) { margin-top: 1.8em }
.profile :is(th, td) { text-align: left }
</style>
"""
_EVALUATION = """<title>tpugraphs evaluation</title>
<h1>Evaluation</h1>
<p>Submitted tau is Kendall's tau of the ranking that would be submitted. Tau-b is that of the scores, and ties lift
it. Pairs is the share of pairs in the right order. Top-k is the slowdown of the fastest of the k best-scored configs,
over the fastest of all. The shortlist has k configs that are chosen to be measured together.</p>
"""
_PROFILE = '<title>tpugraphs profile</title><body class="profile"><h1>{}</h1>'


def write_report(report: Report | Profile | Changes, path: PathLike) -> None:
    """A profile's plots and tables, the changes between two, or an evaluation with the ranks of its 24 worst graphs."""
    if isinstance(report, Report):
        body = _evaluation(report)
    elif isinstance(report, Profile):
        body = [_PROFILE.format("Profile"), *_profile(report)]
    elif isinstance(report, Changes):
        body = [_PROFILE.format("What changed"), *(table.html() for table in report._tables(_MOST_ROWS))]
        body += ["<h1>The profile after the change</h1>", *_profile(report.after)]
    else:
        raise wrong_kind("a report, as `evaluate` or `profile` returns", report)
    with writing(path) as scratch:
        scratch.write_text("\n".join([_HEAD, *body, "</html>\n"]), encoding="utf-8")


def write_plot(profile: Profile, path: Path) -> None:
    """In the format that the suffix names."""
    with writing(path) as scratch:
        scratch.write_bytes(_rendered(_profile_figure(profile), path.suffix[1:].lower()))


def _evaluation(report: Report) -> list[str]:
    by_tau = sorted(report.graphs, key=lambda result: (math.isnan(result.submitted_tau), result.submitted_tau))
    worst = by_tau[:_MOST_PLOTS]
    images = []
    for result in worst:
        assert result._ranks is not None
        title = f"{printable(result.name)[:38]}\n{result.collection}, tau {number(result.submitted_tau)}"
        figure = draw_ranks(result._ranks, title, Figure((4, 4), layout="constrained").subplots())
        images.append(_image(figure, result.name))
    heading = f"<h2>Predicted against true rank</h2><p>{len(worst)} graphs, lowest tau first.</p>"
    effects = report.option_effects
    misses = f"<h2>Where the model is wrong</h2>{effects._repr_html_()}" if effects.options else ""
    return [_EVALUATION, report._repr_html_(), misses, heading, *images]


def _profile(profile: Profile) -> list[str]:
    summary, advice, *tables, notes = (table.html() for table in profile._tables(_MOST_ROWS))
    roofline = rooflines.roofline(profile, Figure(rooflines.SIZE, layout="constrained").subplots())
    images = _image(_profile_figure(profile), "The time of the costliest parts"), _image(roofline, "The roofline")
    listing = ops_table(profile, _MOST_OPS, together=False).html()
    every_op = f"<details><summary>Each op alone</summary>{listing}</details>" * (len(profile.ops) > _MOST_ROWS)
    return [summary, advice, *images, *tables, every_op, notes]


def _profile_figure(profile: Profile) -> Figure:
    return profiles.profile(profile, Figure(profiles.figure_size(profile), layout="constrained").subplots())


def _image(figure: Figure, description: str) -> str:
    source = base64.b64encode(_rendered(figure, "png")).decode()
    return f'<img alt="{html.escape(printable(description))}" src="data:image/png;base64,{source}">'


def _rendered(figure: Figure, image_format: str) -> bytes:
    image = io.BytesIO()
    # A name may have letters that matplotlib's font lacks. The tables still show them.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(image, format=image_format, dpi=120)
    return image.getvalue()
