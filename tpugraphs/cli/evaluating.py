"""The command that judges a model's rankings."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs.cli.imports import Imports
from tpugraphs.cli.options import (
    Data,
    Json,
    Models,
    SearchPrior,
    SkipBad,
    Split,
    TableFile,
    emit,
)


def evaluate(
    paths: Annotated[
        list[str],
        Argument(metavar="COLLECTION|PATH...", help="Labelled files, folders of them, or a collection's valid split."),
    ],
    models: Models = None,
    imports: Imports = None,
    data: Data = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    search_prior: SearchPrior = False,
    eval_indices: Annotated[Path | None, Option(metavar="FILE.json", help="The paper's configs to judge.")] = None,
    against: Annotated[
        str | None, Option(metavar="RUN", help="Compare with this run, or with `shipped`, graph by graph.")
    ] = None,
    effects: Annotated[bool, Option("--effects", help="List the options that the model misjudges most.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write one page with tables and plots.")] = None,
    out: TableFile = None,
    as_json: Json = False,
) -> None:
    """Compare a model's ranking with the runtimes."""
    from tpugraphs._base.outputs import check_outputs
    from tpugraphs.cli.paths import Reading, files_of, files_of_runs
    from tpugraphs.data.export import check_table_path, write_table
    from tpugraphs.evaluation.comparison import compare
    from tpugraphs.evaluation.evaluate import evaluate_each

    if out:
        check_table_path(out)
    graphs = Reading(files_of(paths, data, split, usual=["valid"]), skip_bad)
    check_outputs([out, report], [*graphs.files, eval_indices, *files_of_runs([*(models or ()), against])])
    rivals = [] if against is None else [tg.load_model(against)]
    result, *others = evaluate_each([tg.load_model(*models or ()), *rivals], graphs, search_prior, eval_indices)
    result.notes.extend(f"Skipped, as it cannot be read: {file}" for file in graphs.skipped)
    extras: dict[str, Any] = {"option_effects": result.option_effects} if effects else {}
    if others:
        name = " + ".join(map(str, models or ())) or "shipped"
        extras["comparison"] = compare({f"{against} (against)": others[0], name: result})
    if out:
        write_table(result.to_arrow(), out)
    if report:
        from tpugraphs.plots import write_report

        write_report(result, report)
    facts = result.to_dict() | {key: extra.to_dict() for key, extra in extras.items()} | {"skipped": graphs.skipped}
    emit("\n\n".join(map(str, [result, *extras.values()])), facts, as_json, report)
