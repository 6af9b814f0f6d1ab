"""The commands that score graphs with a model: `evaluate` and `rank`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs.cli.imports import ImportsOption
from tpugraphs.cli.options import (
    CandidatesOption,
    DataOption,
    DetailsOption,
    GraphsArgument,
    JsonOption,
    ModelsOption,
    SearchPriorOption,
    SeedOption,
    SkipBadOption,
    SplitOption,
    TableFileOption,
    TripsOption,
    apply_trip_counts,
    files_of_runs,
    parse_trip_counts,
)
from tpugraphs.cli.output import print_result


def evaluate(
    paths: Annotated[
        list[str],
        Argument(metavar="COLLECTION|PATH", help="Labelled files, folders of them, or a collection's valid split."),
    ],
    models: ModelsOption = None,
    imports: ImportsOption = None,
    data: DataOption = None,
    split: SplitOption = None,
    skip_bad: SkipBadOption = False,
    search_prior: SearchPriorOption = False,
    eval_indices: Annotated[
        Path | None, Option(metavar="FILE.json", help="Evaluate only these configs, as in the TpuGraphs paper.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="RUN", help="Compare with this run, or with `shipped`, graph by graph.")
    ] = None,
    effects: Annotated[
        bool, Option("--effects", help="List the layout options whose cost the model predicts worst.")
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write one page with tables and plots.")] = None,
    out: TableFileOption = None,
    details: DetailsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure how well a model ranks labelled graphs.

    The report has Kendall's tau, top-k slowdown and Kaggle's score.
    """
    from tpugraphs._base.outputs import check_outputs
    from tpugraphs.data.graph_paths import GraphReader, find_graph_files
    from tpugraphs.data.table_files import check_table_path, write_table
    from tpugraphs.evaluation.evaluate import evaluate_each

    runs = models or []
    if out:
        check_table_path(out)
    reader = GraphReader(find_graph_files(paths, data, split, default_splits=["valid"]), skip_bad)
    check_outputs([out, report], [*reader.files, eval_indices, *files_of_runs([*runs, against])])

    baselines = [] if against is None else [tg.load_model(against)]
    result, *baseline_results = evaluate_each([tg.load_model(*runs), *baselines], reader, search_prior, eval_indices)
    result.notes.extend(f"Skipped, as it cannot be read: {file}" for file in reader.skipped)

    sections: list[object] = [result.with_details() if details else result]
    content = result.to_dict()
    if effects:
        sections.append(result.option_effects)
        content["option_effects"] = result.option_effects.to_dict()
    if baseline_results:
        name = " + ".join(runs) or "shipped"
        comparison = tg.compare({f"{against} (against)": baseline_results[0], name: result})
        sections.append(comparison.with_details() if details else comparison)
        content["comparison"] = comparison.to_dict()
    content["skipped"] = reader.skipped

    if out:
        write_table(result.to_arrow(), out)
    if report:
        tg.plots.write_report(result, report)
    print_result(sections, content, as_json, report)


def rank(
    file: GraphsArgument,
    models: ModelsOption = None,
    imports: ImportsOption = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many configs to list.")] = 10,
    out: TableFileOption = None,
    data: DataOption = None,
    split: SplitOption = None,
    skip_bad: SkipBadOption = False,
    search_prior: SearchPriorOption = False,
    trips: TripsOption = None,
    candidates: CandidatesOption = 1000,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """List the configs worth measuring, with predicted runtimes.

    For several graphs, print one row for each. --out writes the score of every config.
    """
    import pyarrow as pa

    from tpugraphs._base.outputs import check_outputs
    from tpugraphs._base.progress import track
    from tpugraphs.data.graph_paths import GraphReader, find_graph_files, is_collection_or_folder
    from tpugraphs.data.table_files import check_table_path, write_table

    runs = models or []
    if out:
        check_table_path(out)
    trip_counts = parse_trip_counts(trips)
    has_many_files = is_collection_or_folder(file)
    files = find_graph_files([file], data, split) if has_many_files else [Path(file)]
    check_outputs([out], [*files, *files_of_runs(runs)])
    reader = GraphReader(files, skip_bad, candidates, seed)
    # A single file is read at once, since it may hold one graph or several.
    graphs: GraphReader | list[tg.Graph] = reader if has_many_files else list(reader)
    has_many_graphs = has_many_files or len(graphs) > 1

    # This loads torch, which a bad argument should not have to wait for.
    from tpugraphs.tuning.ranking_table import overview_table, rank_configs

    model = tg.load_model(*runs)
    rankings = []
    score_tables = []
    for graph in track(graphs, "Ranking", len(graphs)):
        ranked = rank_configs(model, apply_trip_counts(graph, trip_counts), top, search_prior)
        rankings.append(ranked.to_dict() | {"collection": graph.collection})
        if out:
            score_tables.append(ranked.to_arrow(with_names=has_many_graphs))

    if out:
        write_table(pa.concat_tables(score_tables, promote_options="permissive"), out)
    if has_many_graphs:
        print_result([overview_table(file, rankings)], {"graphs": rankings, "skipped": reader.skipped}, as_json)
    else:
        print_result([ranked], rankings[0], as_json)
