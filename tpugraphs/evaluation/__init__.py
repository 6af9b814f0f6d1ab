"""Ranking metrics, and reports on any model that scores configs.

Nothing here imports torch or knows an architecture: a model is any object with `predict(graph)`, which returns one
score for each config, lower for a faster one. Read `metrics.py` first, and then `evaluate.py`.

- `metrics.py`: Kendall's tau, ordered pair accuracy (OPA) and top-k slowdown, on arrays.
- `predictors.py`: the interface that a model needs, the checks of its scores, and `with_search_prior`.
- `evaluate.py`: `evaluate`, which runs a model over labelled graphs.
- `eval_indices.py`: the subsets of configs on which the TpuGraphs paper evaluates.
- `graph_metrics.py`: all the metrics of one graph, which are one row of a report.
- `report.py`: the report, with its means and exports.
- `report_tables.py`: how a report is printed.
- `comparison.py`: `compare`, a paired comparison of models with confidence intervals.
- `shortlist.py`: `shortlist`, which chooses the few configs that are worth measuring.
- `option_fit.py`: a robust regression that estimates what each layout option costs.
- `option_effects.py`: those costs, measured against predicted, to show where a model is wrong.

To add a metric, write it in `metrics.py`, give it a field of `GraphMetrics` (in both `of` and `mean`), and add its
column to `report_tables.py` and `Report.to_arrow`.
"""
