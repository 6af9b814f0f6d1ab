"""Training. `tg.train` is in `train.py`, and it hands each network to the `Trainer` in `loop.py`.

Before the loop:

    options.py             Every option, with its help. The API, the estimator and the commands all take these.
    data.py                Which graphs are trained on, held out and validated on.
    validation_budget.py   How much validation a training can afford.
    starts.py              The architecture, and the weights to start from.
    resuming.py            The folder of a run: its plan, its log, and resuming.

In the loop:

    step.py                One step: drawing graphs and configs, the loss, and the EMA of the weights.
    losses.py              The ranking losses, and how to add one.
    schedule.py            The learning rate.
    validation.py          The metrics of the validation graphs, on a fixed sample of their configs.
    selection.py           Which step's weights are kept, and when to stop.
    gate_fitting.py        The gate's reference points, radius and error scale.
    checkpoints.py         Checkpoint files.
    distributed.py         The device, and `torchrun`.

After the loop:

    scale.py               Making scores differ as log runtimes do.
    summaries.py           What a run records of its training.

`crossval.py`, with `folds.py` and `fold_folders.py`, and `estimator.py` are other ways to start a training.
`own_loop.py` takes in a module that the user has trained.
"""
