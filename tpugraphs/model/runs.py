"""Run folders: `run.json`, one safetensors file, and the metrics log.

`run.json` has the scorers with their settings and weights in the ensemble, and the fingerprints of the graphs seen.
`manifest.py` is its schema. Format 1 keeps measurements by the program's fingerprint, and later ones by its digest.

Stored runs also depend on code that has no revision. It may get faster, and any other change to it needs a new setting
or architecture:

- `gnn` and a user's `SharedGNN`: the networks' layers and constants, `nn/own_layer.py` and `nn/trust.py`.
- `sage` and a user's module: the columns in `nodes.py`, `unshared.py` and `pruning.py` of `nn/features/`.
- Any class of a user's: the inputs that `nn/output_check.py` runs it on.
- `trees`, `analytic` and `tables`: `baselines/handmade/` and `legacy/`.
- All: what `graph/` makes of a file, which is its knobs, operands and padding.
"""

import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
import xxhash

from tpugraphs._base.atomic import copy_permissions, replacing
from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, cause_of, naming
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.model import registry
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.folders import (
    MANIFEST,
    METRICS,
    check_free,
    forget_training,
    held,
    is_unfinished,
    stored_plan,
    weights_files,
)
from tpugraphs.model.manifest import FORMAT_VERSION, EnsembleEntry, parse_manifest
from tpugraphs.model.measured import Known, Subject
from tpugraphs.nn.output_check import check_outputs_unchanged, outputs_to_store, split_outputs
from tpugraphs.nn.scorer import Scorer, build

State = dict[str, torch.Tensor]
Ensembles = dict[Kind, Ensemble]
Metrics = list[dict[str, Any]]


def _check_storable(ensembles: Ensembles) -> None:
    if guests := [scorer.arch for each in ensembles.values() for scorer in each.scorers if not scorer.storable]:
        raise InputError(f"this ensemble cannot be saved, as its member {guests[0]} is no model of tpugraphs")
    for ensemble in ensembles.values():
        # A notebook's cell that is run again makes a new class of one name, which may or may not do the same.
        one_of_each = {scorer.arch: type(scorer) for scorer in ensemble.scorers}
        for scorer in ensemble.scorers:
            try:
                as_class(scorer, one_of_each[scorer.arch])
            except InputError:
                raise InputError(
                    f"this ensemble cannot be saved, as it has two classes that are called {scorer.arch!r}, and a run "
                    "stores only that name; register each under its own"
                ) from None


def stored_state(module: torch.nn.Module) -> State:
    """Copies that safetensors takes: it refuses tensors that share memory, or are not contiguous."""
    state = module.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise InputError(f"a run stores only tensors, and {others[0]} is none; keep it with `register_buffer`")
    return {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}


def write_metrics(metrics: Metrics, folder: Path) -> None:
    with replacing(folder / METRICS) as scratch:
        scratch.write_text(_lines(metrics), encoding="utf-8")


def _lines(metrics: Metrics) -> str:
    return "".join(json.dumps(record) + "\n" for record in metrics)


@dataclass(frozen=True)
class RunFiles:
    """The content of a run's three files."""

    manifest: bytes
    weights: bytes
    metrics: bytes

    @classmethod
    def of(cls, ensembles: Ensembles, known: Known, metrics: Metrics) -> Self:
        """Encode a model.

        Args:
            ensembles: Its scorers for each kind of graph.
            known: Its measurements.
            metrics: Its training log.
        """
        _check_storable(ensembles)
        tensors = {
            f"{kind}/{number}/{name}": tensor.clone()  # An ensemble may hold one scorer twice.
            for kind, ensemble in ensembles.items()
            for number, scorer in enumerate(ensemble.scorers)
            for name, tensor in (stored_state(scorer) | outputs_to_store(scorer)).items()
        }
        subjects = [subject._asdict() | {"tensors": f"measured-{number}"} for number, subject in enumerate(known)]
        for subject, measured in zip(subjects, known.values(), strict=True):
            owner = f"{subject['kind']}/{subject['tensors']}"
            tensors |= {f"{owner}/{name}": torch.tensor(array) for name, array in vars(measured).items()}
        weights = safetensors.torch.save(tensors)
        manifest = {
            "format_version": FORMAT_VERSION,
            "weights": _weights_name(weights),
            "ensembles": {kind: _describe(ensemble) | _origins(ensemble) for kind, ensemble in ensembles.items()},
            "measured": subjects,
        }
        return cls((json.dumps(manifest, indent=1) + "\n").encode(), weights, _lines(metrics).encode())

    def write(self, folder: Path) -> None:
        """Write to a `folder` that the caller holds.

        The weights are named by their digest and `run.json` comes last, so a run is never half replaced.
        """
        weights_name = _weights_name(self.weights)
        # All three are written before any takes its place, so a full disk leaves the old run whole.
        with (
            replacing(folder / MANIFEST) as manifest_file,
            replacing(folder / METRICS) as metrics_file,
            replacing(folder / weights_name) as weights_file,
        ):
            manifest_file.write_bytes(self.manifest)
            metrics_file.write_bytes(self.metrics)
            copy_permissions(folder / MANIFEST, weights_file)
            weights_file.write_bytes(self.weights)
        for old in weights_files(folder):
            if old.name != weights_name:
                old.unlink()

    def save(self, folder: Path, overwrite: bool) -> None:
        """Write a run that no training goes on with.

        Args:
            folder: It is held meanwhile, and must hold a run or nothing.
            overwrite: Whether a run that is there may be replaced.
        """
        with held(folder):
            check_free(folder, overwrite)
            self.write(folder)
            forget_training(folder)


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
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
            raise InputError(f"the run is damaged: {MANIFEST} cannot be used ({cause_of(error)})") from None
    if is_unfinished(folder):
        log.warning(
            "Warning: %s still has its earlier weights, as the training that was to overwrite them is unfinished; "
            "`train --resume` continues it",
            folder,
        )
    return run


def _read(folder: Path) -> tuple[Ensembles, Known, Metrics]:
    manifest = parse_manifest((folder / MANIFEST).read_bytes())
    states = _read_states(folder / manifest.weights)
    if manifest.format_version < 4:
        from tpugraphs.model.legacy.formats import upgraded_state

        states = {owner: upgraded_state(state) for owner, state in states.items()}
    ensembles, known = {}, {}
    for kind in KINDS:
        entry = getattr(manifest.ensembles, kind)
        ensemble = _ensemble(kind, entry, (states.get((kind, str(number)), {}) for number in itertools.count()))
        provenance = Provenance(**{key: frozenset(values) for key, values in entry.provenance})
        ensembles[kind] = replace(ensemble, provenance=provenance, shipped=entry.shipped)
    if manifest.format_version < 4 and not is_unfinished(folder):
        from tpugraphs.model.legacy.formats import note_missing_scale

        trained = [each for each in ensembles.values() if each.provenance.trained_on and not each.shipped]
        # A blend gives no seconds as it is, and a member's scale decides which leads it, and so its scores.
        scorers = [scorer for each in trained if not each.is_blend for scorer in each.scorers]
        note_missing_scale(scorers, stored_plan(folder))
    for each in manifest.measured:
        arrays = {name: tensor.numpy() for name, tensor in states[each.kind, each.tensors].items()}
        trips = tuple((node, count) for node, count in each.trips)
        known[Subject(each.kind, each.digest, trips)] = Measurements(**arrays)
    return ensembles, known, _read_metrics(folder / METRICS)


def _ensemble(kind: Kind, entry: EnsembleEntry, states: Iterator[State]) -> Ensemble:
    members: list[Ensemble | Scorer] = []
    for member in entry.members:
        if isinstance(member, EnsembleEntry):
            members.append(_ensemble(kind, member, states))
            continue
        state, outputs = split_outputs(next(states))
        scorer = _restored(_stored_class(member.arch, kind), member.model_dump(exclude_none=True), state)
        if member.check_outputs:
            check_outputs_unchanged(scorer, outputs)
            scorer.recorded_outputs = outputs
        members.append(scorer)
    return Ensemble(tuple(members), tuple(entry.weights))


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


def as_class(scorer: Scorer, scorer_class: type[Scorer]) -> Scorer:
    """A scorer as it would be if it were saved, and loaded where its name stands for another class.

    Args:
        scorer: It is returned as it is, if it is of that class.
        scorer_class: The scorer's class around a user's class that was defined anew.

    Raises:
        InputError: The weights do not fit the new class, or give other outputs with it.
    """
    if type(scorer) is scorer_class:
        return scorer
    rebuilt = _restored(scorer_class, scorer.describe(), scorer.state_dict())
    rebuilt.recorded_outputs = outputs_to_store(scorer)
    check_outputs_unchanged(rebuilt, rebuilt.recorded_outputs)
    return rebuilt


def _restored(scorer_class: type[Scorer], described: dict[str, Any], state: State) -> Scorer:
    scorer = build(scorer_class, described["settings"])
    try:
        scorer.restore(described, state)
    except RuntimeError as error:
        raise InputError(
            f"the weights do not fit {scorer.arch}: its class has changed, or the run is damaged ({cause_of(error)})"
        ) from None
    return scorer


def _stored_class(arch: str, kind: Kind) -> type[Scorer]:
    if arch == registry.RETIRED:
        from tpugraphs.model.legacy.tables import LayoutTables, TileTables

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
