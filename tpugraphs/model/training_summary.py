"""What a run records of how each of its scorers was trained, and of how it validated."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tpugraphs._base.display import format_percent, pluralize


class ValidationSummary(BaseModel):
    """The metrics of the weights that were kept, beside the analytical model's on the same configs.

    All are means over the graphs, without the search prior. The slowdowns are None for layout.

    Attributes:
        role: What the graphs were for. "selecting" are validation graphs that selected the weights, and the two roles
            that begin with "held out" are training graphs that did. The others were unfit to select, and are
            "trained on" if that was the reason for any of them.
        step: The step at which they were measured.
        graphs: The number of graphs.
        configs: The most distinct configs that were scored of one graph.
        tau: Kendall's tau, with ties broken as in a submission.
        analytical_tau: The same of the analytical model.
        top_5_slowdown: The slowdown of the fastest of the five best-scored configs.
        analytical_top_5_slowdown: The same of the analytical model.
    """

    model_config = ConfigDict(extra="forbid")

    role: Literal["selecting", "held out", "held out, then trained on", "reported", "trained on"]
    step: int
    graphs: int
    configs: int
    tau: float
    analytical_tau: float
    top_5_slowdown: float | None = None
    analytical_top_5_slowdown: float | None = None

    @property
    def evidence(self) -> str:
        """What the metrics were measured on, in words."""
        purposes = {
            "selecting": "given for validation, which selected the weights",
            "held out": "held out of training, which selected the weights",
            "held out, then trained on": f"at step {self.step:,}, which selected the weights and were then trained on",
            "reported": "given for validation, but unfit to select the weights",
            "trained on": "given for validation, not all of them unseen",
        }
        return f"up to {self.configs:,} configs of {pluralize(self.graphs, 'graph')} {purposes[self.role]}"


class TrainingSummary(BaseModel):
    """One scorer's last training.

    Attributes:
        version: The version of tpugraphs that trained it.
        options: The keywords of `train` that bear on the weights, with the defaults filled in. `configs_a_step` is None
            where it goes by each graph's size. There are none for a module from the user's own loop.
        graphs: The number of training graphs, or 0 if it is unknown.
        configs: Their number of distinct configs.
        steps_taken: Validation may have made them more or fewer than the option `steps`.
        chosen_step: The step whose weights were kept, or None if it was not trained in steps by `train`.
        validation: Its metrics, or None if nothing was validated on.
    """

    model_config = ConfigDict(extra="forbid")

    version: str
    options: dict[str, Any]
    graphs: int
    configs: int
    steps_taken: int = 0
    chosen_step: int | None = None
    validation: ValidationSummary | None = None

    @property
    def outcome(self) -> str | None:
        """A sentence on the step that was kept and its metrics, or None if there were no steps."""
        if self.chosen_step is None:
            return None
        kept = f"Kept step {self.chosen_step:,} of {self.steps_taken:,}"
        valid = self.validation
        if not valid:
            return f"{kept}. No graph was validated on, so its accuracy is unknown."
        ours = describe_metrics(valid.tau, valid.top_5_slowdown)
        analytical = describe_metrics(valid.analytical_tau, valid.analytical_top_5_slowdown)
        return f"{kept}: {ours}. The analytical model has {analytical}. Both are on {valid.evidence}."


def describe_metrics(tau: float, top_5_slowdown: float | None) -> str:
    """Put a validation's metrics into words.

    Args:
        tau: The submitted tau.
        top_5_slowdown: A fraction, or None for layout.

    Returns:
        Text such as "tau 0.880 and top-5 slowdown 0.90%".
    """
    if top_5_slowdown is None:
        return f"tau {tau:.3f}"
    return f"tau {tau:.3f} and top-5 slowdown {format_percent(top_5_slowdown)}"
