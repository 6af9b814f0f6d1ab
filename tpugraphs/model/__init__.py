"""`CostModel`, the object that users hold: how it is composed, corrected by measurements, saved and loaded.

Start with `cost_model.py`. A prediction goes through three layers:

    CostModel.predict       picks the graph's kind, and applies any measurements
      Ensemble.score        combines one or more scorers
        Scorer.score        runs one network or baseline, in `tpugraphs/nn/`

- `cost_model.py`: `CostModel`, and `ensemble`, which combines several.
- `loading.py`: `load_model`, and the shipped weights in `weights/`.
- `ensemble.py`: the scorers of one kind of graph, and what they were trained on.
- `ranks.py`: blending scorers that have no common scale, by their ranks.
- `correction/`: the Bayesian correction of scores by measured runtimes.
- `measurement_store.py`: which of a model's measurements apply to a graph, and checks of their unit.
- `registry.py`: architectures by name. To add an architecture, read the top of this file.
- `runs.py`: writing a model as a run and reading it back. `manifest.py` is the schema of its `run.json`.
- `run_folder.py`: which files in a folder belong to a run, and when they may be replaced.
- `training_summary.py`: what a run records of its training. `card.py` writes that as a model card.
- `competition_folder.py`: the output of `compete`, as one model with weights for each collection.
- `hub.py`: downloading a run from the Hugging Face Hub.
- `legacy/`: support for runs of earlier releases.
"""
