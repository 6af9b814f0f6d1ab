"""Commands that rank configs, and judge rankings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs.cli.options import Candidates, Data, File, Json, Models, SearchPrior, Seed, emit
from tpugraphs.display import Table, counted, percent
from tpugraphs.io.collections import COLLECTIONS, check_collection

if TYPE_CHECKING:
    import numpy as np

# Scores this close are printed alike.
_TIE = 5e-6

TableFile = Annotated[Path | None, Option(metavar="FILE", help="Write all rows to a .csv or .parquet file.")]


def evaluate(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Labelled files, or folders of them.")],
    models: Models = None,
    search_prior: SearchPrior = False,
    eval_indices: Annotated[Path | None, Option(metavar="FILE.json", help="The paper's configs to judge.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write one page with tables and plots.")] = None,
    out: TableFile = None,
    as_json: Json = False,
) -> None:
    """Compare a model's ranking with the runtimes."""
    from tpugraphs.cli.paths import graphs_in
    from tpugraphs.io.export import check_table_path, write_table

    if out:
        check_table_path(out)
    graphs = graphs_in(paths)
    result = tg.evaluate(tg.load_model(*models or ()), graphs, search_prior=search_prior, eval_indices=eval_indices)
    if out:
        write_table(result.to_arrow(), out)
    if report:
        from tpugraphs.plots import write_report

        write_report(result, report)
    emit(result, result.to_dict(), as_json)


def best_configs(
    graph: "tg.Graph", scores: "np.ndarray", top: int, search_prior: bool = False
) -> tuple[Table, dict[str, Any]]:
    from tpugraphs.graph.description import changes
    from tpugraphs.graph.graphs import LABEL_SOURCES

    best = []
    for index in tg.ranking(graph, scores)[:top].tolist():
        slowdown = float(graph.runtimes[index] / graph.runtimes.min() - 1) if graph.labelled else None
        best.append(
            {
                "config": index,
                "score": float(scores[index]),
                "slowdown": slowdown,
                "sets": changes(graph, index),
            }
        )
    columns = {
        "config": [it["config"] for it in best],
        "score": [f"{it['score']:.5f}" for it in best],
        "slowdown": [percent(it["slowdown"]) for it in best],
        "sets" if graph.default_config is None or graph.kind == "tile" else "changes from the default": [
            it["sets"] for it in best
        ],
    }
    notes = ["A score estimates log runtime, up to a constant: lower is faster."]
    if (tied := int((scores <= scores.min() + _TIE).sum())) > 1:
        notes.append(f"{tied:,} configs tie for the best score.")
    if graph.default_config is not None:
        ahead = int((scores < scores[graph.default_config] - _TIE).sum())
        notes.append(f"The compiler's default is config {graph.default_config}; {ahead:,} score better than it.")
        if not ahead and not graph.labelled:
            notes.append("The model expects no gain. `tpugraphs tune` measures a JAX function, and may still find one.")
    if graph.labelled:
        notes.append(f"Slowdown is over the fastest config, with labels {LABEL_SOURCES[graph.label_source]}.")
    else:
        del columns["slowdown"]
    title = (
        f"{graph.name}: the best {len(best):,} of {counted(graph.num_configs, 'config')}"
        + ", with the search prior" * search_prior
    )
    facts = {"name": graph.name, "configs": graph.num_configs, "search_prior": search_prior, "best": best}
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), notes), facts


def rank(
    file: File,
    models: Models = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many configs to list.")] = 10,
    out: TableFile = None,
    search_prior: SearchPrior = False,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """List a graph's best configs, or write all their scores."""
    import pyarrow as pa

    from tpugraphs.io.export import check_table_path, write_table

    if out:
        check_table_path(out)
    graph = tg.load(file, candidates=candidates, seed=seed)
    scores = tg.load_model(*models or ()).predict(graph, search_prior)
    if out:
        order = tg.ranking(graph, scores)
        columns = {"rank": range(1, len(order) + 1), "config": order, "score": scores[order]}
        write_table(pa.table(columns | ({"runtime": graph.runtimes[order]} if graph.labelled else {})), out)
    emit(*best_configs(graph, scores, top, search_prior), as_json)


def submit(
    out: Annotated[Path, Option(metavar="FILE.csv", help="The submission to write.")],
    data: Data = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="[COLLECTION=]RUN",
            help="A run, for all collections or one; several make an ensemble.",
        ),
    ] = None,
    split: Annotated[str, Option(metavar="NAME", help="test, valid or train.")] = "test",
    search_prior: Annotated[bool, Option(help="Use the search prior on the `default` collections.")] = True,
    as_json: Json = False,
) -> None:
    """Write a Kaggle submission."""
    dataset = tg.Dataset(data)
    runs: dict[str | None, list[str]] = {}
    for given in models or ():
        name, named, run = given.partition("=")
        if named and name.startswith(("layout:", "tile:")):
            runs.setdefault(check_collection(name), []).append(run)
        else:
            runs.setdefault(None, []).append(given)
    general = tg.load_model(*runs.get(None, ()))
    chosen = {name: tg.load_model(*runs[name]) if name in runs else general for name in COLLECTIONS}
    accounts = tg.write_submission(chosen, dataset, out, split=split, search_prior=search_prior)
    for name in accounts:
        if folders := runs.get(name, runs.get(None)):
            accounts[name] += f"; from {' + '.join(folders)}"
    emit(
        Table(f"Wrote {out}", rows=list(accounts.items())),
        {"file": str(out), "collections": accounts},
        as_json,
    )


def score(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="A submission.")],
    data: Data = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Where its graphs are. Default: any split.")] = None,
    as_json: Json = False,
) -> None:
    """Check a submission, and score it where there are labels."""
    from tpugraphs.evaluation.scoring import score_submission

    verdict = score_submission(file, tg.Dataset(data), split)
    emit(verdict, verdict.to_dict(), as_json)
