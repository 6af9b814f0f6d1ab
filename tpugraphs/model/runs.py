"""Run folders: `run.json`, one safetensors file, and the metrics log."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash

from tpugraphs.correction.measurements import Measurements
from tpugraphs.display import counted
from tpugraphs.errors import InputError, naming
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.io.atomic import copy_permissions, replacing
from tpugraphs.model import registry
from tpugraphs.model.folders import MANIFEST, METRICS, is_unfinished, weights_files
from tpugraphs.model.measured import BY_FINGERPRINT, Known, Subject
from tpugraphs.model.ranker import Provenance, Ranker, Vote
from tpugraphs.nn.scorer import Member, whole_number
from tpugraphs.progress import log

FORMAT_VERSION = 3

State = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Run:
    """All that a model is."""

    rankers: Mapping[Kind, Ranker]
    measurements: Known = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)


def check_storable(run: Run) -> None:
    for ranker in run.rankers.values():
        if guests := [member.scorer.arch for member in ranker.members if not member.scorer.storable]:
            raise InputError(f"this ensemble cannot be saved, as its member {guests[0]} is no model of tpugraphs")


def stored_state(module: torch.nn.Module) -> State:
    """Copies that safetensors takes: it refuses tensors that share memory, or are not contiguous."""
    state = module.state_dict()
    return {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}


def write_metrics(metrics: list[dict[str, Any]], folder: Path) -> None:
    with replacing(folder / METRICS) as scratch:
        scratch.write_text(_lines(metrics), encoding="utf-8")


def _lines(metrics: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in metrics)


def write_run(run: Run, folder: Path) -> None:
    """The weights are named by their digest and `run.json` comes last, so a run is never half replaced."""
    tensors = {
        f"{kind}/{number}/{name}": tensor
        for kind, ranker in run.rankers.items()
        for number, member in enumerate(ranker.members)
        for name, tensor in stored_state(member.scorer).items()
    }
    for number, (subject, measured) in enumerate(run.measurements.items()):
        owner = f"{subject.kind}/measured-{number}"
        tensors |= {f"{owner}/{name}": torch.tensor(array) for name, array in vars(measured).items()}
    content = safetensors.torch.save(tensors)
    manifest = {
        "format_version": FORMAT_VERSION,
        "weights": _weights_name(content),
        "rankers": {kind: _describe(ranker) for kind, ranker in run.rankers.items()},
        "measured": [[kind, digest, *trips] for kind, digest, trips in run.measurements],
    }
    # All three are written before any takes its place, so a full disk leaves the old run whole.
    with (
        replacing(folder / MANIFEST) as manifest_file,
        replacing(folder / METRICS) as metrics_file,
        replacing(folder / _weights_name(content)) as weights_file,
    ):
        manifest_file.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
        metrics_file.write_text(_lines(run.metrics), encoding="utf-8")
        copy_permissions(folder / MANIFEST, weights_file)
        weights_file.write_bytes(content)
    for old in weights_files(folder):
        if old.name != manifest["weights"]:
            old.unlink()


def _weights_name(content: bytes) -> str:
    return f"weights-{xxhash.xxh3_64_hexdigest(content)}.safetensors"


def _describe(ranker: Ranker) -> dict[str, Any]:
    members = [
        {"arch": member.scorer.arch, "settings": member.scorer.settings, "scale": member.scale}
        | ({} if member.scorer.batch is None else {"configs_a_step": member.scorer.batch})
        for member in ranker.members
    ]
    provenance = {key: sorted(values) for key, values in vars(ranker.provenance).items()}
    votes = [asdict(vote) for vote in ranker.votes]
    return {"members": members, "votes": votes, "shipped": ranker.shipped, "provenance": provenance}


def read_run(folder: Path) -> Run:
    """Nothing that the run names is imported or unpickled: its architectures must be in the registry."""
    with naming(folder):
        if not (folder / MANIFEST).is_file():
            if is_unfinished(folder):
                raise InputError("this run is unfinished; `train --resume` continues it")
            raise InputError(
                f"this is not a run's folder: it has no {MANIFEST}" if folder.exists() else "there is no such run"
            )
        try:
            run = _read(folder)
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError(f"the run is damaged: {Path(error.filename).name} is missing") from None
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(f"the run is damaged: {MANIFEST} cannot be used ({_cause(error)})") from None
    if is_unfinished(folder):
        log.warning(
            "Warning: %s still has its earlier weights, as the training that was to overwrite them is unfinished; "
            "`train --resume` continues it",
            folder,
        )
    return run


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def _read(folder: Path) -> Run:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if (version := manifest["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"its format_version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade tpugraphs"
        )
    states = _read_states(folder / Path(manifest["weights"]).name)
    rankers = {}
    for kind in KINDS:
        described = manifest["rankers"][kind]
        members = tuple(
            _member(kind, member, states.get((kind, str(number)), {}))
            for number, member in enumerate(described["members"])
        )
        if not members or not all(math.isfinite(member.scale) for member in members):
            raise ValueError(f"no usable {kind} members")
        provenance = Provenance(**{key: frozenset(values) for key, values in described["provenance"].items()})
        rankers[kind] = Ranker(
            members, provenance, bool(described["shipped"]), _votes(described.get("votes", []), len(members))
        )
    measurements = {}
    for number, (kind, digest, *trips) in enumerate(manifest["measured"]):
        state = states[kind, f"measured-{number}" if version > 2 else digest]
        subject = Subject(kind, BY_FINGERPRINT + digest if version == 1 else digest, tuple(map(tuple, trips)))
        measurements[subject] = Measurements(**{name: tensor.numpy() for name, tensor in state.items()})
    return Run(rankers, measurements, _read_metrics(folder / METRICS))


def _votes(described: list[dict[str, Any]], members: int) -> tuple[Vote, ...]:
    votes = tuple(
        Vote(float(vote["weight"]), vote["members"], _votes(vote["votes"], vote["members"])) for vote in described
    )
    are_usable = all(0 < vote.weight <= 1 and vote.members in range(1, members + 1) for vote in votes)
    if votes and not (are_usable and sum(vote.members for vote in votes) == members):
        raise ValueError("the votes do not fit the members")
    return votes


def _read_states(file: Path) -> dict[tuple[str, str], State]:
    """The tensors by kind, and by the number of their member or of their measurements."""
    content = file.read_bytes()
    if _weights_name(content) != file.name:
        raise InputError(f"the run is damaged: {file.name} does not have the checksum in its name")
    states: dict[tuple[str, str], State] = {}
    for key, tensor in safetensors.torch.load(content).items():
        kind, owner, name = key.split("/", 2)
        states.setdefault((kind, owner), {})[name] = tensor
    return states


def _member(kind: Kind, described: dict[str, Any], state: State) -> Member:
    arch = described["arch"]
    if arch not in registry.architectures():
        module, colon, _ = arch.partition(":")
        raise InputError(
            f"its architecture {arch!r} is not registered: call tg.register({arch!r}, TheClass) first, "
            f"or give a command --import {module if colon and module != '__main__' else 'MODULE'}"
        )
    scorer = registry.named(arch).build(kind, described["settings"])
    try:
        scorer.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"the weights do not fit {arch}: its class has changed, or the run is damaged ({_cause(error)})"
        ) from None
    if "configs_a_step" in described:
        scorer.batch = whole_number("configs_a_step", described["configs_a_step"], 0)
    return Member(scorer, float(described["scale"]))


def _read_metrics(file: Path) -> list[dict[str, Any]]:
    """The log is no part of the weights, so no fault in it keeps them from loading."""
    lines = [line for line in file.read_bytes().splitlines() if line.strip()] if file.exists() else []
    records = []
    for line in lines:
        with suppress(ValueError):
            if isinstance(record := json.loads(line), dict):
                records.append(record)
    if len(records) < len(lines):
        log.warning("Warning: left out %s of %s", counted(len(lines) - len(records), "damaged line"), file)
    return records
