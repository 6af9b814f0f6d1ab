"""A whole run: layout and tile weights, their starting point, and the folder that they go to."""

import functools
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import xxhash

from tpugraphs.display import counted
from tpugraphs.errors import InputError, naming
from tpugraphs.features.examples import FEATURES, Example
from tpugraphs.graph.graphs import KINDS, LABEL_SOURCES, Kind
from tpugraphs.io.atomic import PathLike, replacing
from tpugraphs.models.cost_model import WEIGHTS, CostModel, load_model
from tpugraphs.models.processes import Processes
from tpugraphs.models.ranker import Ranker
from tpugraphs.models.runs import CHECKPOINTS, MANIFEST, Run, check_free, write_metrics, write_run
from tpugraphs.progress import log, silence
from tpugraphs.training.data import Graphs, examples_of, rankable, sources, useful_for_validation
from tpugraphs.training.fitting import Options, fit, fresh
from tpugraphs.training.loop import Record

Init = CostModel | PathLike | None
_PLAN = "training.json"


def train(
    graphs: Graphs,
    *,
    valid: Graphs = (),
    arch: str = "tables",
    seed: int = 0,
    steps: int | None = None,
    loss: str = "pairwise",
    learning_rate: float | None = None,
    configs_a_step: int | None = None,
    init: Init = None,
    device: str = "auto",
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    skip_bad: bool = False,
) -> CostModel:
    """Train layout and tile weights on the labelled `graphs`. A kind with no usable graph keeps the shipped ones.

    `valid` selects the weights, where it has useful graphs. `init` is a model or a run's folder to fine-tune,
    or "shipped", or "scratch". By default, `tables` starts its layout weights from ones pre-trained on compiler
    estimates alone. With `out`, the run is saved there, with checkpoints from which `resume` continues it.
    """
    options = Options(arch, seed, steps, loss, learning_rate, configs_a_step)
    folder = None if out is None else Path(out).expanduser()
    if resume and folder is None:
        raise InputError("resume needs the folder of the run, in `out`")
    processes = Processes.join(device)
    resuming = resume and folder is not None and (folder / _PLAN).exists()
    if folder and not resuming:
        check_free(folder, overwrite)
    with silence(processes.rank > 0):
        if resume and not resuming:
            log.warning("There is no run to resume in %s, so a new one starts", folder)
        starts = starting_points(init, options)
        examples, candidates = _examples(graphs, valid, arch, skip_bad, processes)
        if folder:
            plan = {
                **asdict(options),
                "graphs": _digest(examples + candidates),
                "init": _weights_digest(starts),
            }
            if resuming and _check_plan(folder, plan):
                log.warning("%s is already finished", folder)
                return load_model(folder)
            processes.wait()
            if not resuming and processes.rank == 0:
                _begin(folder, plan)
            processes.wait()

        metrics: dict[tuple[Kind, int], list[Record]] = {}

        def report(kind: Kind, member: int, records: list[Record]) -> None:
            metrics[kind, member] = [{"kind": kind, "member": member, **record} for record in records]
            if folder and processes.rank == 0:
                write_metrics([record for part in metrics.values() for record in part], folder)

        rankers = {}
        for kind, start in starts.items():
            mine = [it for it in examples if it.summary.kind == kind]
            if not mine:
                rankers[kind] = _kept(kind, start, init)
                continue
            useful = _announce(kind, start, mine, candidates)
            checkpoints = folder and folder / CHECKPOINTS
            rankers[kind] = fit(start, mine, useful, options, processes, checkpoints, functools.partial(report, kind))
    run = Run(rankers, metrics=[record for part in metrics.values() for record in part])
    processes.wait()
    if folder and processes.rank == 0:
        write_run(run, folder)
        shutil.rmtree(folder / CHECKPOINTS)
    processes.wait()
    return CostModel(run)


def starting_points(init: Init, options: Options) -> dict[Kind, Ranker]:
    starts = {kind: fresh(kind, options) for kind in KINDS}
    if init is None and options.arch == "tables":
        starts["layout"] = load_model(WEIGHTS / "pretrained")._run.rankers["layout"]
    elif init is not None and init != "scratch":
        model = init if isinstance(init, CostModel) else load_model() if init == "shipped" else load_model(init)
        if options.arch not in ("tables", "sage"):
            raise InputError(f"the architecture {options.arch} cannot be fine-tuned")
        starts = dict(model._run.rankers)
        if all(start.arch != options.arch for start in starts.values()):
            raise InputError(
                f"the model to start from is {starts['layout'].arch}, not {options.arch}; name its architecture"
            )
        for kind, start in starts.items():
            starts[kind] = start if start.arch == options.arch else fresh(kind, options)
    return starts


def _examples(
    graphs: Graphs, valid: Graphs, arch: str, skip_bad: bool, processes: Processes
) -> tuple[list[Example], list[Example]]:
    if arch not in FEATURES:
        return [], []
    graphs, valid = sources(graphs), sources(valid)
    if processes.count > 1:
        files = [it for it in graphs + valid if isinstance(it, Path)]
        examples_of(files[processes.rank :: processes.count], arch, skip_bad=True)
        processes.wait()
    examples = rankable(examples_of(graphs, arch, skip_bad))
    if not examples:
        raise InputError("there is no graph to train on: one needs labels, and two configs whose runtimes differ")
    return examples, examples_of(valid, arch, skip_bad) if arch != "trees" else []


def _kept(kind: Kind, start: Ranker, init: Init) -> Ranker:
    if start.arch not in FEATURES:
        return start
    given = init is not None and bool(start.provenance.trained_on) and not start.shipped
    log.warning("No usable %s graphs: keeping the %s %s weights", kind, "initial" if given else "shipped", kind)
    return start if given else load_model()._run.rankers[kind]


def _announce(kind: Kind, start: Ranker, examples: list[Example], candidates: list[Example]) -> list[Example]:
    """Say what is about to happen, and return the validation graphs that will take part."""
    seen = start.provenance.trained_on | {it.summary.fingerprint for it in examples}
    useful = useful_for_validation([it for it in candidates if it.summary.kind == kind], seen)
    labels = " and ".join(sorted({LABEL_SOURCES[it.summary.label_source] for it in examples}))
    configs = sum(it.summary.configs for it in examples)
    log.info(
        "Training %s on %s with %s, labels %s",
        start.arch,
        counted(len(examples), f"{kind} graph"),
        counted(configs, "distinct config"),
        labels,
    )
    if useful:
        log.info("Selecting %s weights on %s", kind, counted(len(useful), "validation graph"))
    elif start.arch != "trees":
        log.warning("No useful %s validation graphs: running a fixed schedule", kind)
    return useful


def _digest(examples: list[Example]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps([asdict(it.summary) for it in examples]).encode())


def _weights_digest(starts: dict[Kind, Ranker]) -> str:
    states = (member.scorer.state_dict() for start in starts.values() for member in start.members)
    return xxhash.xxh3_64_hexdigest(b"".join(map(safetensors.torch.save, states)))


def _begin(folder: Path, plan: dict[str, object]) -> None:
    with naming(folder):
        shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
        (folder / CHECKPOINTS).mkdir(parents=True)
    with replacing(folder / _PLAN) as scratch:
        scratch.write_text(json.dumps(plan, indent=1, default=int) + "\n", encoding="utf-8")


def _check_plan(folder: Path, plan: dict[str, object]) -> bool:
    """Refuse to continue a run that began otherwise. Returns whether it has finished."""
    with naming(folder):
        try:
            began = dict(json.loads((folder / _PLAN).read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{_PLAN} is damaged, so the run cannot be resumed") from None
        for key, value in plan.items():
            if began.get(key) != value:
                how = (
                    f"other {key}"
                    if key in ("graphs", "init")
                    else f"{key} {_option(began.get(key))}, not {_option(value)}"
                )
                raise InputError(f"this run began with {how}; resume it as it began, or start a new one")
    return (folder / MANIFEST).exists() and not (folder / CHECKPOINTS).exists()


def _option(value: object) -> object:
    return "unset" if value is None else value
