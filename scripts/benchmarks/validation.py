"""The share of a training's time that goes to validation."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest import mock

import tpugraphs as tg
from scripts.results import recipes
from scripts.results.attention import UNSHARED
from tpugraphs._base.progress import silence
from tpugraphs.training import train
from tpugraphs.training.loop import Trainer
from tpugraphs.training.validation import Validation

_SHORT_STEPS = 20
# All that a training does only because it has validation graphs, once their features are in the cache.
_VALIDATING = ((Trainer, "_validate"), (Validation, "analytical_metrics"), (train, "within_budget"))


def _share(graphs: list[Any], **options: Any) -> tuple[float, float, tg.CostModel]:
    """Train, and return validation's share of the time in validation and in steps, that time, and the model."""
    spent: Counter[str] = Counter()

    def timed(function: Callable[..., Any], job: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.process_time()
            result = function(*arguments)
            spent[job] += time.process_time() - began
            return result

        return call

    with silence(), ExitStack() as patches:
        tg.train(graphs, **options | {"steps": 1, "validation_share": None})  # This fills the cache.
        for owner, name in _VALIDATING:
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name), "validating")))
        patches.enter_context(mock.patch.object(Trainer, "take_step", timed(Trainer.take_step, "steps")))
        model = tg.train(graphs, **options)
    return spent["validating"] / spent.total(), spent.total(), model


def shares(data: tg.Dataset) -> Iterator[str]:
    """Yield a table of validation's share of the time, for `gnn` and for an unshared module.

    Args:
        data: The real dataset.
    """
    alexnet, resnet, unet, efficientnet, mask_rcnn = recipes.five_files(data)
    kernels = recipes.kernels(data)
    cases = {
        "alexnet; unet3d": ([alexnet], [unet]),
        "alexnet; efficientnet, which is 43 times as large": ([alexnet], [efficientnet]),
        "three graphs; resnet50 and mask_rcnn": ([alexnet, unet, efficientnet], [resnet, mask_rcnn]),
        "four kernels; four others": (kernels[1:8:2], kernels[0:8:2]),
    }
    rows = []
    for name, arch in (("gnn", "gnn"), ("unshared GATv2", UNSHARED)):
        for case, (graphs, valid) in cases.items():
            for steps in (_SHORT_STEPS, None):
                share, seconds, model = _share(graphs, valid=valid, arch=arch, steps=steps, device="cpu")
                trained = next(each for each in model.trainings if each["kind"] == model.metrics[0]["kind"])
                sample = [len(model.metrics), trained["validation"]["configs"]]
                rows.append([name, case, trained["options"]["steps"], *sample, f"{seconds:.1f}", f"{share:.0%}"])
        uncut, seconds, _ = _share([alexnet], valid=[unet], arch=arch, steps=_SHORT_STEPS, validation_share=1)
        rows.append(
            [
                name,
                "alexnet; unet3d, with validation_share=1",
                _SHORT_STEPS,
                "all",
                "all",
                f"{seconds:.1f}",
                f"{uncut:.0%}",
            ]
        )
    headers = ["model", "trained on; validated on", "steps", "validations", "configs", "seconds", "validation's share"]
    yield (
        f"Validation's share of the processor time in steps and validation, on one thread, with {_SHORT_STEPS} steps "
        f"and with the default number. Features are in the cache.\n\n{recipes.markdown(headers, rows)}"
    )
