"""The pipeline of `tg.compete`: download, train, validate and submit, within a time budget.

Every step leaves its result in the output folder, so the same command resumes an interrupted run. Read `compete.py`
first.

- `compete.py`: runs the steps in order, against the clock.
- `stages.py`: the training runs of one seed: shared layout weights, a fine-tuning for each collection, and tile.
- `pacing.py`: times a few steps of each stage on this machine.
- `budget.py`: turns those timings and the minutes into a number of steps for each stage.
- `results.py`: writes the ensembles, the validation table and the submission.
- `validation.py`: one collection's validation table, with baselines.
"""
