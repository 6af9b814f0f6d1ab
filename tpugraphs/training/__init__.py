"""Training. `tg.train` is in `train.py`, and it hands each network to the `Trainer` in `loop.py`.

Before the loop:

    options.py        Every option, with its help. The API, the estimator and the commands all take these.
    data.py           Which graphs are trained on, held out and validated on.
    starts.py         The architecture, and the weights to start from.
    resuming.py       The folder of a run: its plan, its log, and resuming.

In the loop:

    step.py           One step: drawing graphs and configs, the loss, and the EMA of the weights.
    losses.py         The ranking losses, and how to add one.
    schedule.py       The learning rate.
    validation.py     Kendall's tau on the validation graphs.
    selection.py      Which step's weights are kept, and when to stop.
    gate_fitting.py   The gate's reference points, radius and error scale.
    checkpoints.py    Checkpoint files.
    distributed.py    The device, and `torchrun`.

After the loop, `scale.py` makes scores differ as log runtimes do. `crossval.py`, with `fold_folders.py`, and
`estimator.py` are other ways to start a training.
"""
