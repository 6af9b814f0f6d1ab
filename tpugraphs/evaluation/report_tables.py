"""The tables that a report prints, and the gate's columns, which other tables share."""

from tpugraphs._base.display import Table, format_number, format_percent, pluralize
from tpugraphs.evaluation.graph_metrics import GraphMetrics
from tpugraphs.graph.graphs import LABEL_SOURCES

NO_PRIOR_TITLE_SUFFIX = ", without the search prior"
NO_PRIOR_TAU_HEADER = "tau without the search prior"
GATE_HEADERS = ("network share", "ungated tau")
GATE_NOTE = (
    "The gate leaves unfamiliar graphs to the analytical model. Network share is the weight that it gives the network, "
    "and ungated tau is the submitted tau with the gate fully open: compare networks by that."
)


def gate_cells(network_share: float | None, ungated_tau: float | None) -> tuple[str, str]:
    """Format a row's cells under `GATE_HEADERS`.

    Args:
        network_share: From 0 to 1, or None for a model with no gate.
        ungated_tau: The submitted tau with the gate fully open, or None for a model with no gate.

    Returns:
        The two cells, with a dash for None.
    """
    return format_number(network_share, ".2f", "-"), format_number(ungated_tau, missing="-")


def collection_table(rows: list[GraphMetrics], search_prior: bool) -> Table:
    """Build the table of one collection.

    Args:
        rows: The metrics of its graphs, which share one source of labels.
        search_prior: Whether layout graphs were scored with the search prior.

    Returns:
        A line for each graph, followed by the mean, the shortlist and a random pick.
    """
    mean = GraphMetrics.mean(rows)
    shows_gate = any(row.is_gated for row in rows)

    top_k_headers = [f"top-{k}" for k in mean.slowdown]
    headers = ["graph", "configs", "submitted tau", "tau-b", "OPA", *top_k_headers, "compiler default"]
    if shows_gate:
        headers += GATE_HEADERS

    lines = [_metrics_line(row, shows_gate) for row in rows]
    if len(rows) > 1:
        lines.append(_metrics_line(mean, shows_gate))
        if mean.kind == "tile":
            lines.append(_slowdown_line("mean by program", mean.slowdown_by_program))
    lines.append(_slowdown_line("(the shortlist)", mean.shortlist_slowdown))
    lines.append(_slowdown_line("(a random pick)", mean.random_slowdown, tau="0.000", opa="0.500"))

    title = f"{mean.collection}: labels {LABEL_SOURCES[mean.label_source]}"
    title += ", with the search prior" if search_prior and mean.kind == "layout" else NO_PRIOR_TITLE_SUFFIX
    return Table(title, headers, lines, _collection_notes(mean, shows_gate))


def kaggle_table(means: list[GraphMetrics], score: float, notes: list[str]) -> Table:
    """Build the table of Kaggle's score.

    Args:
        means: The mean row of each collection that counts in the score.
        score: The score over those collections.
        notes: The lines to print below the table.

    Returns:
        The score as a title, with a line for each collection that a model ranked.
    """
    title = f"Kaggle's score: {score:.3f}, over {len(means)} of its 5 collections."
    headers = ("collection", "Kaggle's metric", NO_PRIOR_TAU_HEADER, "`submit` ranks it")
    lines = [
        (mean.collection, format_number(mean.kaggle_score), format_number(mean.plain_tau), mean.ranked)
        for mean in means
        if mean.ranked
    ]
    return Table(title, headers, lines, notes)


def _metrics_line(row: GraphMetrics, shows_gate: bool) -> list[str]:
    cells = [
        row.name,
        f"{row.configs:,}",
        format_number(row.submitted_tau),
        format_number(row.tau),
        format_number(row.pair_accuracy, missing="-"),
        *map(format_percent, row.slowdown.values()),
        format_percent(row.default_slowdown),
    ]
    if shows_gate:
        cells += gate_cells(row.network_share, row.ungated_tau)
    return cells


def _slowdown_line(label: str, slowdowns: dict[int, float], tau: str = "", opa: str = "") -> list[str]:
    """Return a summary line, whose cells for the number of configs and the compiler's default are empty."""
    return [label, "", tau, tau, opa, *map(format_percent, slowdowns.values()), ""]


def _collection_notes(mean: GraphMetrics, shows_gate: bool) -> list[str]:
    losses = ", ".join(f"{tau:.3f} at {band}" for band, tau in mean.tau_lost.items())
    notes = [f"Tau lost, by the true gap of the misordered pairs: {losses}."]
    if mean.undefined_taus:
        count = f"{mean.undefined_taus} of {pluralize(mean.graphs, 'graph')}"
        notes.append(f"Tau-b is undefined on {count}, where scores or runtimes all tie; its mean skips them.")
    if shows_gate:
        notes.append(GATE_NOTE)
    return notes
