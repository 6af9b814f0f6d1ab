"""A run's model card: a README.md in the Hugging Face Hub's format, with the run's data, options and metrics.

A card is made to be published, so it names no path, graph or program.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpugraphs import __version__
from tpugraphs._base.display import format_percent, pluralize, printable
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.graph.graphs import LABEL_SOURCES, Kind
from tpugraphs.model import registry
from tpugraphs.model.ensemble import Ensemble

_TASK = "graph-ml"
_METRICS_NOTE = (
    "Tau is Kendall's, with ties broken as in a Kaggle submission and without the search prior. Each figure is one "
    "member's, from its training, and not the ensemble's. Graphs that selected the weights flatter them, so evaluate "
    "on others with `tg.evaluate`."
)
_CREDIT = (
    "The collections of `xla` and `nlp` are from TpuGraphs: Phothilimthana et al., NeurIPS 2023, arXiv:2308.13490."
)


def model_card(ensembles: Mapping[Kind, Ensemble], measurements: int) -> str:
    """Write the card of a model.

    Args:
        ensembles: Its scorers for each kind of graph.
        measurements: How many measured runtimes it holds, from `update`.

    Returns:
        Markdown, below a YAML header.
    """
    parts = dict(_named_ensembles(ensembles))
    sections = [
        _header(parts),
        "# A cost model for XLA on TPUs",
        f"It ranks the layout and tile configs of a program by runtime. tpugraphs {__version__} wrote it.",
        _usage(list(parts.values())),
        "## Training data",
        _table(("weights", "architecture", "graphs", "collections", "labels"), [*map(_data_row, parts.items())]),
    ]
    if any(ensemble.provenance.collections & set(KAGGLE_COLLECTIONS) for ensemble in parts.values()):
        sections.append(_CREDIT)
    if measurements:
        sections.append(f"It also holds {pluralize(measurements, 'measured runtime')}, which correct its scores.")
    sections += ["## Metrics", *_metrics(parts), *_options(parts)]
    return "\n\n".join(sections) + "\n"


def _named_ensembles(ensembles: Mapping[Kind, Ensemble]) -> Iterator[tuple[str, Ensemble]]:
    for kind, ensemble in ensembles.items():
        yield kind, ensemble
        yield from ensemble.by_collection.items()


def _header(parts: Mapping[str, Ensemble]) -> str:
    """Return the metadata. Each value is written as JSON, which is YAML too."""
    metadata: dict[str, Any] = {
        "library_name": "tpugraphs",
        "pipeline_tag": _TASK,
        "tags": ["tpu", "xla", "cost-model", "learning-to-rank"],
    }
    if results := [result for name, ensemble in parts.items() for result in _results(name, ensemble)]:
        metadata["model-index"] = [{"name": "tpugraphs", "results": results}]
    return "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()), "---"])


def _results(name: str, ensemble: Ensemble) -> Iterator[dict[str, Any]]:
    """Yield the Hub's entry for the metrics of a single network. Those of a member are not its ensemble's."""
    if len(ensemble.scorers) > 1 or ensemble.shipped:
        return
    for training in ensemble.trainings:
        if valid := training.validation:
            metrics = [{"type": "kendall_tau", "name": "Kendall's tau", "value": round(valid.tau, 4)}]
            if valid.top_5_slowdown is not None:
                slowdown = round(valid.top_5_slowdown, 4)
                metrics.append({"type": "top_5_slowdown", "name": "Top-5 slowdown", "value": slowdown})
            dataset = {"type": name, "name": f"{name}: {valid.evidence}", "split": "validation"}
            yield {"task": {"type": _TASK}, "dataset": dataset, "metrics": metrics}


def _usage(ensembles: Sequence[Ensemble]) -> str:
    archs = {scorer.arch for ensemble in ensembles for scorer in ensemble.scorers}
    own_archs = sorted(archs - {*registry.BUILT_IN, registry.RETIRED})
    lines = [
        "import tpugraphs as tg",
        "",
        *(
            f"tg.register({arch!r}, TheClass)  # The run holds this class's weights, and not its code."
            for arch in own_archs
        ),
        'model = tg.load_model("hf://OWNER/NAME")  # or this folder',
        'scores = model.predict(tg.load("graph.npz"))  # Lower is faster.',
    ]
    return "\n".join(["```python", *lines, "```"])


def _data_row(part: tuple[str, Ensemble]) -> list[str]:
    name, ensemble = part
    provenance = ensemble.provenance
    arch = f"{ensemble.arch}, as shipped with the package" if ensemble.shipped else ensemble.arch
    unknown = "not recorded" if ensemble.is_trained else "none"
    return [
        name,
        arch,
        f"{len(provenance.trained_on):,}" if provenance.trained_on else unknown,
        ", ".join(sorted(provenance.collections)) or "-",
        ", ".join(LABEL_SOURCES.get(source, source) for source in sorted(provenance.label_sources)) or "-",
    ]


def _metrics(parts: Mapping[str, Ensemble]) -> list[str]:
    rows = []
    for name, ensemble in parts.items():
        for training in [] if ensemble.shipped else ensemble.trainings:
            if valid := training.validation:
                taus = [f"{valid.tau:.3f}", f"{valid.analytical_tau:.3f}"]
                slowdowns = [format_percent(valid.top_5_slowdown), format_percent(valid.analytical_top_5_slowdown)]
                rows.append([name, *taus, *slowdowns, valid.evidence])
    if not rows:
        return ["None were recorded on graphs that it was not trained on. `tg.evaluate` measures them."]
    headers = ("weights", "tau", "the analytical model's", "top-5 slowdown", "the analytical model's", "on")
    return [_table(headers, rows), _METRICS_NOTE]


def _options(parts: Mapping[str, Ensemble]) -> list[str]:
    options = {
        name: [training.options for training in ensemble.trainings]
        for name, ensemble in parts.items()
        if not ensemble.shipped and any(training.options for training in ensemble.trainings)
    }
    if not options:
        return []
    return ["## Training options", "These are for each member.", f"```json\n{json.dumps(options, indent=1)}\n```"]


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headers, ["---" for _ in headers], *([_literal(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _literal(text: str) -> str:
    """Escape Markdown and HTML, as an architecture's name is the user's text."""
    return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", printable(text))
