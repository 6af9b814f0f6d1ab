"""Writing down how a scorer was trained, for `run.json` and the model card. No path or graph's name goes into it."""

import json
from collections.abc import Sequence
from typing import Any

from tpugraphs import __version__
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.training_summary import TrainingSummary, ValidationSummary
from tpugraphs.nn.custom.user_class import NUM_USER_COLUMNS
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.scorer import Scorer
from tpugraphs.training.data import HOLD_OUT_SHARE, TRAINED_ON, TrainingSplit
from tpugraphs.training.loop import Trainer
from tpugraphs.training.losses import loss_name
from tpugraphs.training.options import Options
from tpugraphs.training.validation import SampleMetrics, logged_metrics
from tpugraphs.training.validation_budget import DEFAULT_SHARE


def summarize_training(trainer: Trainer, start: Ensemble, analytical: SampleMetrics | None) -> dict[str, Any]:
    """Sum up a network's training.

    Args:
        trainer: It has run.
        start: The weights that it started from.
        analytical: The analytical model's metrics on the validation graphs, or None if there are none.

    Returns:
        The JSON of a `TrainingSummary`.
    """
    options = trainer.options
    default_hold_out = HOLD_OUT_SHARE if trainer.split.valid.held_out else 0
    resolved = _shared_options(trainer.network, options) | {
        "steps": trainer.recipe.steps,
        "loss": loss_name(options.loss),
        "learning_rate": trainer.recipe.learning_rate,
        "weight_decay": trainer.recipe.weight_decay,
        "configs_a_step": options.configs_a_step,
        "patience": options.patience,
        "hold_out": default_hold_out if options.hold_out is None else options.hold_out,
        "validation_share": options.validation_share or DEFAULT_SHARE,
        "init": _describe_start(start),
        "device": trainer.distributed.device.type,
    }
    return summarize(
        resolved,
        trainer.split.all_trained,
        steps_taken=trainer.step,
        chosen_step=next(record["step"] for record in reversed(trainer.records) if record.get("chosen")),
        validation=_summarize_validation(trainer, analytical) if analytical else None,
    )


def summarize_fit(scorer: Scorer, examples: Sequence[Example], options: Options) -> dict[str, Any]:
    """Sum up the training of a scorer that takes no steps, such as boosted trees.

    Args:
        scorer: The scorer.
        examples: Its training graphs.
        options: The user's options.

    Returns:
        The JSON of a `TrainingSummary`.
    """
    return summarize(_shared_options(scorer, options), examples)


def summarize(options: dict[str, Any], examples: Sequence[Example], **outcome: Any) -> dict[str, Any]:
    """Sum up any training by this version of the package.

    Args:
        options: The options as they were resolved. They may hold NumPy's numbers.
        examples: The training graphs, as far as they are known.
        **outcome: Further fields of `TrainingSummary`.

    Returns:
        Its JSON.
    """
    return TrainingSummary(
        version=__version__,
        options=json.loads(json.dumps(options, default=lambda number: number.item())),
        graphs=len(examples),
        configs=sum(example.summary.configs for example in examples),
        **outcome,
    ).model_dump(exclude_none=True)


def _shared_options(scorer: Scorer, options: Options) -> dict[str, Any]:
    settings = {name: value for name, value in scorer.settings.items() if name != NUM_USER_COLUMNS}
    return {"arch": scorer.arch, "settings": settings, "seed": options.seed, "keep_damaged": options.keep_damaged}


def _describe_start(start: Ensemble) -> str:
    if start.shipped:
        return "shipped"
    return "an earlier run" if start.is_trained else "scratch"


def _summarize_validation(trainer: Trainer, analytical: SampleMetrics) -> ValidationSummary | None:
    valid = trainer.split.valid
    record = trainer.telling_record
    tau, top_5_slowdown = logged_metrics(record)
    if tau is None:  # The record is from a checkpoint of an earlier release.
        return None
    graphs = valid.selecting or valid.others
    return ValidationSummary(
        role=_role_of_validation(trainer.split),
        step=record["step"],
        graphs=len(graphs),
        configs=valid.most_configs(graphs),
        tau=tau,
        analytical_tau=analytical.submitted_tau,
        top_5_slowdown=top_5_slowdown,
        analytical_top_5_slowdown=None if top_5_slowdown is None else analytical.top_5_slowdown,
    )


def _role_of_validation(split: TrainingSplit) -> Any:
    if split.valid.held_out:
        return "held out, then trained on" if split.added_in_decay else "held out"
    if split.valid.selecting:
        return "selecting"
    return "trained on" if TRAINED_ON in split.unfit else "reported"
