"""Searching for a fast config with a cost model, and explaining the difference between two configs.

Start with `tuner.py`.

- `tuner.py`: `Tuner`, the ask-and-tell interface.
- `spaces.py`: the search space of each kind of graph, which picks the next config to try.
- `descent.py`: local search over layout configs that a graph does not list.
- `history.py`: the file of trials from which a tuner resumes.
- `explain.py`: `explain`, which splits the difference between two configs' scores into parts.

The other files are the library side of the `rank` and `tune` commands:

- `ranking_table.py`: a graph's shortlist with predicted runtimes, and the table of all its scores.
- `tuning_job.py`: one whole job, which chooses how to measure, searches, and saves the best config.
- `measuring.py`: the loop that runs a tuner against a source of measurements, and its result.
- `predicting.py`: the model's best configs, for when nothing can be measured.
- `output_folder.py`: where the command keeps the history and the best config.

To measure in a new way, call `Tuner.ask` and `Tuner.tell` yourself, or pass `measuring.tune` an object that fits
`measuring.Measure`.
"""
