"""Run folders: `run.json`, one safetensors file, and the metrics log.

`run.json` has the scorers with their settings and weights in the ensemble, and the fingerprints of the graphs seen. For
`gnn` it has the names of the inputs and terms, the chip's figures and the revision of the physics, and for a user's
class the number of its own columns. Format 1 keeps measurements by the program's fingerprint, and later ones by its
digest.

Stored runs also depend on code that has no revision. It may get faster, and any other change to it needs a new setting
or architecture:

- `gnn` and a user's `SharedGNN`: the networks' layers and constants, `nn/own_layer.py` and `nn/trust.py`.
- `sage` and a user's module: the columns in `features/nodes.py` and `features/plain.py`, and `features/pruning.py`.
- `trees`, `analytic` and `tables`: `baselines/handmade/` and `legacy/`.
- All: what `graph/` makes of a file, which is its knobs, operands and padding.
"""

import itertools
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash

from tpugraphs.correction.measurements import Measurements
from tpugraphs.display import counted
from tpugraphs.errors import InputError, cause_of, naming
from tpugraphs.features.code_digest import OutOfSight, code_digest
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.io.atomic import copy_permissions, replacing
from tpugraphs.model import registry
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.folders import MANIFEST, METRICS, is_unfinished, weights_files
from tpugraphs.model.measured import Known, Subject
from tpugraphs.nn.scorer import Scorer, build
from tpugraphs.progress import log

FORMAT_VERSION = 3

State = dict[str, torch.Tensor]
Ensembles = dict[Kind, Ensemble]
Metrics = list[dict[str, Any]]


def check_storable(ensembles: Ensembles) -> None:
    if guests := [scorer.arch for each in ensembles.values() for scorer in each.scorers if not scorer.storable]:
        raise InputError(f"this ensemble cannot be saved, as its member {guests[0]} is no model of tpugraphs")
    for ensemble in ensembles.values():
        for arch in {scorer.arch for scorer in ensemble.scorers}:
            if _differ({scorer.wraps for scorer in ensemble.scorers if scorer.arch == arch}):
                raise InputError(
                    f"this ensemble cannot be saved, as it has two classes that are called {arch!r}, and a run stores "
                    "only that name; register each under its own"
                )


def _differ(classes: set[Any]) -> bool:
    """A notebook's cell that is run again makes a new class with the same code."""
    try:
        return len(classes) > 1 and len(set(map(code_digest, classes))) > 1
    except OutOfSight:
        return False


def stored_state(module: torch.nn.Module) -> State:
    """Copies that safetensors takes: it refuses tensors that share memory, or are not contiguous."""
    state = module.state_dict()
    return {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}


def write_metrics(metrics: Metrics, folder: Path) -> None:
    with replacing(folder / METRICS) as scratch:
        scratch.write_text(_lines(metrics), encoding="utf-8")


def _lines(metrics: Metrics) -> str:
    return "".join(json.dumps(record) + "\n" for record in metrics)


def write_run(folder: Path, ensembles: Ensembles, known: Known, metrics: Metrics) -> None:
    """The weights are named by their digest and `run.json` comes last, so a run is never half replaced."""
    tensors = {
        f"{kind}/{number}/{name}": tensor
        for kind, ensemble in ensembles.items()
        for number, scorer in enumerate(ensemble.scorers)
        for name, tensor in stored_state(scorer).items()
    }
    subjects = [subject._asdict() | {"tensors": f"measured-{number}"} for number, subject in enumerate(known)]
    for subject, measured in zip(subjects, known.values(), strict=True):
        owner = f"{subject['kind']}/{subject['tensors']}"
        tensors |= {f"{owner}/{name}": torch.tensor(array) for name, array in vars(measured).items()}
    content = safetensors.torch.save(tensors)
    manifest = {
        "format_version": FORMAT_VERSION,
        "weights": _weights_name(content),
        "ensembles": {kind: _describe(ensemble) | _origins(ensemble) for kind, ensemble in ensembles.items()},
        "measured": subjects,
    }
    # All three are written before any takes its place, so a full disk leaves the old run whole.
    with (
        replacing(folder / MANIFEST) as manifest_file,
        replacing(folder / METRICS) as metrics_file,
        replacing(folder / _weights_name(content)) as weights_file,
    ):
        manifest_file.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
        metrics_file.write_text(_lines(metrics), encoding="utf-8")
        copy_permissions(folder / MANIFEST, weights_file)
        weights_file.write_bytes(content)
    for old in weights_files(folder):
        if old.name != manifest["weights"]:
            old.unlink()


def _weights_name(content: bytes) -> str:
    return f"weights-{xxhash.xxh3_64_hexdigest(content)}.safetensors"


def _describe(ensemble: Ensemble) -> dict[str, Any]:
    members = [_describe(member) if ensemble.is_blend else member.describe() for member in ensemble.members]
    return {"members": members, "weights": ensemble.weights}


def _origins(ensemble: Ensemble) -> dict[str, Any]:
    provenance = {key: sorted(values) for key, values in vars(ensemble.provenance).items()}
    return {"shipped": ensemble.shipped, "provenance": provenance}


def read_run(folder: Path) -> tuple[Ensembles, Known, Metrics]:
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
            raise InputError(f"the run is damaged: {MANIFEST} cannot be used ({cause_of(error)})") from None
    if is_unfinished(folder):
        log.warning(
            "Warning: %s still has its earlier weights, as the training that was to overwrite them is unfinished; "
            "`train --resume` continues it",
            folder,
        )
    return run


def _read(folder: Path) -> tuple[Ensembles, Known, Metrics]:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if (version := manifest["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"its format_version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade tpugraphs"
        )
    if version < FORMAT_VERSION:
        from tpugraphs.legacy.formats import upgraded_manifest

        manifest = upgraded_manifest(manifest)
    states = _read_states(folder / Path(manifest["weights"]).name)
    ensembles, known = {}, {}
    for kind in KINDS:
        described = manifest["ensembles"][kind]
        ensemble = _ensemble(kind, described, (states.get((kind, str(number)), {}) for number in itertools.count()))
        provenance = Provenance(**{key: frozenset(values) for key, values in described["provenance"].items()})
        ensembles[kind] = replace(ensemble, provenance=provenance, shipped=bool(described["shipped"]))
    for each in manifest["measured"]:
        arrays = {name: tensor.numpy() for name, tensor in states[each["kind"], each["tensors"]].items()}
        known[Subject(each["kind"], each["digest"], tuple(map(tuple, each["trips"])))] = Measurements(**arrays)
    return ensembles, known, _read_metrics(folder / METRICS)


def _ensemble(kind: Kind, described: dict[str, Any], states: Iterator[State]) -> Ensemble:
    members, weights = described["members"], tuple(map(float, described["weights"]))
    is_blend = "members" in members[0]
    if len(weights) != len(members) or not all(0 < it <= 1 if is_blend else math.isfinite(it) for it in weights):
        raise ValueError(f"the {kind} weights do not fit their members")
    built = [_ensemble(kind, each, states) if is_blend else restored(kind, each, next(states)) for each in members]
    return Ensemble(tuple(built), weights)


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


def restored(kind: Kind, described: dict[str, Any], state: State) -> Scorer:
    scorer = build(_stored_class(described["arch"], kind), described["settings"])
    try:
        scorer.restore(described, state)
    except RuntimeError as error:
        raise InputError(
            f"the weights do not fit {scorer.arch}: its class has changed, or the run is damaged ({cause_of(error)})"
        ) from None
    return scorer


def _stored_class(arch: str, kind: Kind) -> type[Scorer]:
    if arch == registry.RETIRED:
        from tpugraphs.legacy.tables import LayoutTables, TileTables

        return LayoutTables if kind == "layout" else TileTables
    if arch not in registry.names():
        module, colon, _ = arch.partition(":")
        raise InputError(
            f"its architecture {arch!r} is not registered: call tg.register({arch!r}, TheClass) first, "
            f"or give a command --import {module if colon and module != '__main__' else 'MODULE'}"
        )
    return registry.scorer_class(arch, kind)


def _read_metrics(file: Path) -> Metrics:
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
