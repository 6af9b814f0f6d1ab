"""Writing a model as a run, and reading it back.

A run is three files, and a model card. `run.json` lists the scorers with their settings and ensemble weights, and the
fingerprints of the graphs that they saw; `manifest.py` is its schema. One safetensors file has all tensors, under the
keys `KIND/SCORER_NUMBER/NAME` and `KIND/measured-NUMBER/FIELD`. `metrics.jsonl` is the training log. Format 1 keeps
measurements by the program's fingerprint, and later formats by its digest.

Stored runs also depend on code that has no revision. That code may get faster, but any other change to it needs a new
setting or architecture:

- `gnn` and a user's `SharedGNN`: the networks' layers and constants, `nn/custom/layers.py` and `nn/gate.py`.
- `sage` and a user's module: the columns in `nodes.py` and `unshared.py` of `nn/features/`.
- Any class of a user's: the inputs that `nn/output_check.py` runs it on.
- `trees`, `analytic` and `tables`: `nn/baselines/handmade/` and `model/legacy/`.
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

from tpugraphs import __version__
from tpugraphs._base.atomic import atomic_write, copy_permissions
from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError, describe_error, prefix_errors
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.model import registry
from tpugraphs.model.card import model_card
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.manifest import FORMAT_VERSION, EnsembleEntry, KindEntry, Manifest, parse_manifest
from tpugraphs.model.measurement_store import MeasurementKey, MeasurementStore
from tpugraphs.model.run_folder import (
    MANIFEST,
    METRICS,
    check_free,
    is_unfinished,
    locked,
    remove_training_state,
    stored_plan,
    weights_files,
    write_card,
)
from tpugraphs.nn.output_check import check_outputs_unchanged, outputs_to_store, split_outputs
from tpugraphs.nn.scorer import Architecture, Scorer

# A torch state dict.
State = dict[str, torch.Tensor]
Ensembles = dict[Kind, Ensemble]
# The records of a training log.
Metrics = list[dict[str, Any]]
# The tensors of a weights file, by kind and by owner: the number of a scorer, or the name of some measurements.
_TensorGroups = dict[tuple[str, str], State]


# Writing.


@dataclass(frozen=True)
class RunFiles:
    """The content of a run's files. Encoding comes first, so a model that cannot be saved touches no folder.

    Attributes:
        manifest: The bytes of `run.json`.
        weights: The bytes of the safetensors file.
        metrics: The bytes of `metrics.jsonl`.
        card: The text of the model card.
    """

    manifest: bytes
    weights: bytes
    metrics: bytes
    card: str

    @classmethod
    def of(cls, ensembles: Ensembles, measurement_store: MeasurementStore, metrics: Metrics) -> Self:
        """Encode a model.

        Args:
            ensembles: Its scorers for each kind of graph.
            measurement_store: Its measurements.
            metrics: Its training log.

        Returns:
            The files, in the current format.

        Raises:
            InputError: A scorer is an external predictor, or its state is not all tensors, or two different classes
                have one name.
        """
        _check_storable(ensembles)
        tensors = {}
        for kind, ensemble in ensembles.items():
            for number, scorer in enumerate(_all_scorers(ensemble)):
                for name, tensor in (stored_state(scorer) | outputs_to_store(scorer)).items():
                    tensors[f"{kind}/{number}/{name}"] = tensor.clone()  # An ensemble may hold one scorer twice.
        measured_entries = []
        for number, (program, measured) in enumerate(measurement_store.items()):
            owner = f"measured-{number}"
            measured_entries.append(program._asdict() | {"tensors": owner})
            for name, array in vars(measured).items():
                tensors[f"{program.kind}/{owner}/{name}"] = torch.tensor(array)

        weights = safetensors.torch.save(tensors)
        manifest = {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "weights": _weights_name(weights),
            "ensembles": {kind: _kind_entry(ensemble) for kind, ensemble in ensembles.items()},
            "measured": measured_entries,
        }
        manifest_text = json.dumps(manifest, indent=1) + "\n"
        card = model_card(ensembles, sum(len(measured.runtimes) for measured in measurement_store.values()))
        return cls(manifest_text.encode(), weights, _json_lines(metrics).encode(), card)

    def save(self, folder: Path, overwrite: bool) -> None:
        """Lock and check a folder, write the run, and remove the plan and checkpoints of any training there.

        Args:
            folder: It must hold a run or nothing.
            overwrite: Whether a run that is there may be replaced.
        """
        with locked(folder):
            check_free(folder, overwrite)
            self.write(folder)
            remove_training_state(folder)

    def write(self, folder: Path) -> None:
        """Write the files, in place of any run that is there.

        The weights are named by their digest and `run.json` comes last, so a run is never half replaced.

        Args:
            folder: A folder that the caller has locked and checked.
        """
        weights_name = _weights_name(self.weights)
        # All are written before any takes its place, so a full disk leaves the old run whole.
        with (
            atomic_write(folder / MANIFEST) as manifest_file,
            atomic_write(folder / METRICS) as metrics_file,
            atomic_write(folder / weights_name) as weights_file,
        ):
            manifest_file.write_bytes(self.manifest)
            metrics_file.write_bytes(self.metrics)
            copy_permissions(folder / MANIFEST, weights_file)
            weights_file.write_bytes(self.weights)
            write_card(folder, self.card)
        for old in weights_files(folder):
            if old.name != weights_name:
                old.unlink()


def stored_state(scorer: Scorer) -> State:
    """Copy a module's state dict into the form that safetensors takes.

    Args:
        scorer: A module on any device.

    Returns:
        Contiguous CPU tensors that share no memory.

    Raises:
        InputError: The state dict holds something other than a tensor.
    """
    state = scorer.stored_state_dict()
    for name, value in state.items():
        if not isinstance(value, torch.Tensor):
            raise InputError(f"a run stores only tensors, and {name} is none; keep it with `register_buffer`")
    return {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}


def write_metrics(metrics: Metrics, folder: Path) -> None:
    """Replace a folder's `metrics.jsonl` atomically.

    Args:
        metrics: All records of the training log so far.
        folder: A run's folder, or that of its checkpoints.
    """
    with atomic_write(folder / METRICS) as scratch:
        scratch.write_text(_json_lines(metrics), encoding="utf-8")


def _all_scorers(ensemble: Ensemble) -> list[Scorer]:
    """List one kind's scorers in the order in which a run numbers them."""
    return [scorer for each in (ensemble, *ensemble.by_collection.values()) for scorer in each.scorers]


def _check_storable(ensembles: Ensembles) -> None:
    """Refuse a model that could not be loaded again as it is."""
    for ensemble in ensembles.values():
        for scorer in _all_scorers(ensemble):
            if not scorer.storable:
                raise InputError(f"this ensemble cannot be saved, as its member {scorer.arch} is no model of tpugraphs")
    for ensemble in ensembles.values():
        # Running a notebook's cell again makes a new class of the same name, which may or may not do the same.
        by_name = {scorer.arch: scorer.architecture for scorer in _all_scorers(ensemble)}
        for scorer in _all_scorers(ensemble):
            try:
                rebuild_as(scorer, by_name[scorer.arch])
            except InputError:
                raise InputError(
                    f"this ensemble cannot be saved, as it has two classes that are called {scorer.arch!r}, and a run "
                    "stores only that name; register each under its own"
                ) from None


def _kind_entry(ensemble: Ensemble) -> dict[str, Any]:
    """Return the JSON of a `KindEntry`."""
    provenance = {key: sorted(values) for key, values in vars(ensemble.provenance).items()}
    entry = _ensemble_entry(ensemble) | {"shipped": ensemble.shipped, "provenance": provenance}
    if ensemble.by_collection:
        entry["by_collection"] = {name: _kind_entry(each) for name, each in ensemble.by_collection.items()}
    return entry


def _ensemble_entry(ensemble: Ensemble) -> dict[str, Any]:
    """Return the JSON of an `EnsembleEntry`."""
    members = [_ensemble_entry(member) if ensemble.is_blend else member.describe() for member in ensemble.members]
    return {"members": members, "weights": ensemble.weights}


def _weights_name(content: bytes) -> str:
    return f"weights-{xxhash.xxh3_64_hexdigest(content)}.safetensors"


def _json_lines(metrics: Metrics) -> str:
    return "".join(json.dumps(record) + "\n" for record in metrics)


# Reading.


def read_run(folder: Path) -> tuple[Ensembles, MeasurementStore, Metrics]:
    """Read a run of any released format.

    Nothing that the run names is imported or unpickled: its architectures must be in the registry.

    Args:
        folder: The run's folder.

    Returns:
        The arguments of `CostModel`: the ensembles, the measurements and the training log.

    Raises:
        InputError: There is no finished run, or it is damaged, or it needs a class that is not registered or has
            changed.
    """
    with prefix_errors(folder):
        if not (folder / MANIFEST).is_file():
            if is_unfinished(folder):
                raise InputError("this run is unfinished; `train --resume` continues it")
            if folder.exists():
                raise InputError(f"this is not a run's folder: it has no {MANIFEST}")
            raise InputError("there is no such run")
        try:
            run = _read_files(folder)
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError(f"the run is damaged: {Path(error.filename).name} is missing") from None
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
            raise InputError(f"the run is damaged: {MANIFEST} cannot be used ({describe_error(error)})") from None
    if is_unfinished(folder):
        log.warning(
            "Warning: %s still has its earlier weights, as the training that was to overwrite them is unfinished; "
            "`train --resume` continues it",
            folder,
        )
    return run


def rebuild_as(scorer: Scorer, architecture: Architecture) -> Scorer:
    """Rebuild a scorer as if it were saved, and loaded where its name stands for another class.

    Args:
        scorer: The scorer whose settings and weights are kept.
        architecture: It holds a user's class that was defined anew.

    Returns:
        A scorer of that architecture: `scorer` itself, if it is one already.

    Raises:
        InputError: The weights do not fit the new class, or give other outputs with it.
    """
    if scorer.architecture == architecture:
        return scorer
    rebuilt = architecture.restore(scorer.describe(), scorer.stored_state_dict())
    rebuilt.recorded_outputs = outputs_to_store(scorer)
    check_outputs_unchanged(rebuilt, rebuilt.recorded_outputs)
    return rebuilt


def _read_files(folder: Path) -> tuple[Ensembles, MeasurementStore, Metrics]:
    manifest = parse_manifest((folder / MANIFEST).read_bytes())
    tensors = _read_tensors(folder / manifest.weights)
    if manifest.format_version < 4:
        ensembles = _restore_legacy_ensembles(manifest, tensors, folder)
    else:
        ensembles = _restore_ensembles(manifest, tensors)
    return ensembles, _restore_measurements(manifest, tensors), _read_metrics(folder / METRICS)


def _read_tensors(file: Path) -> _TensorGroups:
    content = file.read_bytes()
    if _weights_name(content) != file.name:
        raise InputError(f"the run is damaged: {file.name} does not have the checksum in its name")
    groups: _TensorGroups = {}
    for key, tensor in safetensors.torch.load(content).items():
        kind, owner, name = key.split("/", 2)
        groups.setdefault((kind, owner), {})[name] = tensor
    return groups


def _restore_ensembles(manifest: Manifest, tensors: _TensorGroups) -> Ensembles:
    ensembles = {}
    for kind in KINDS:
        # A scorer without parameters has no tensors in the file.
        state_dicts = (tensors.get((kind, str(number)), {}) for number in itertools.count())
        ensembles[kind] = _restore_kind(kind, getattr(manifest.ensembles, kind), state_dicts)
    return ensembles


def _restore_kind(kind: Kind, entry: KindEntry, state_dicts: Iterator[State]) -> Ensemble:
    ensemble = _restore_ensemble(kind, entry, state_dicts)
    provenance = Provenance(**{key: frozenset(values) for key, values in entry.provenance})
    by_collection = {name: _restore_kind(kind, each, state_dicts) for name, each in entry.by_collection.items()}
    return replace(ensemble, provenance=provenance, shipped=entry.shipped, by_collection=by_collection)


def _restore_legacy_ensembles(manifest: Manifest, tensors: _TensorGroups, folder: Path) -> Ensembles:
    """Restore the ensembles of formats 1 to 3, which name some tensors in another way and do not store `has_scale`."""
    from tpugraphs.model.legacy.formats import infer_has_scale, upgraded_state

    ensembles = _restore_ensembles(manifest, {owner: upgraded_state(state) for owner, state in tensors.items()})
    if not is_unfinished(folder):
        plan = stored_plan(folder)
        for ensemble in ensembles.values():
            # A blend is left alone. It gives no seconds as it is, and its members' scales decide which of them leads,
            # and so its scores.
            if ensemble.provenance.trained_on and not ensemble.shipped and not ensemble.is_blend:
                infer_has_scale(ensemble.scorers, plan)
    return ensembles


def _restore_ensemble(kind: Kind, entry: EnsembleEntry, state_dicts: Iterator[State]) -> Ensemble:
    """Build an entry's ensemble, and take the next of `state_dicts` for each scorer, depth first."""
    members: list[Ensemble | Scorer] = []
    for member in entry.members:
        if isinstance(member, EnsembleEntry):
            members.append(_restore_ensemble(kind, member, state_dicts))
            continue
        state, outputs = split_outputs(next(state_dicts))
        scorer = _stored_architecture(member.arch, kind).restore(member.model_dump(exclude_none=True), state)
        if member.check_outputs:
            check_outputs_unchanged(scorer, outputs)
            scorer.recorded_outputs = outputs
        members.append(scorer)
    return Ensemble(tuple(members), tuple(entry.weights))


def _stored_architecture(arch: str, kind: Kind) -> Architecture:
    """Look up a stored architecture, which may be the retired one."""
    if arch == registry.RETIRED:
        from tpugraphs.model.legacy.tables import LayoutTables, TileTables

        return Architecture(LayoutTables if kind == "layout" else TileTables)
    if arch not in registry.names():
        module, colon, _ = arch.partition(":")
        to_import = module if colon and module != "__main__" else "MODULE"
        raise InputError(
            f"its architecture {arch!r} is not registered: call tg.register({arch!r}, TheClass) first, "
            f"or give a command --import {to_import}"
        )
    return registry.architecture(arch, kind)


def _restore_measurements(manifest: Manifest, tensors: _TensorGroups) -> MeasurementStore:
    store = {}
    for entry in manifest.measured:
        arrays = {name: tensor.numpy() for name, tensor in tensors[entry.kind, entry.tensors].items()}
        trips = tuple((node, count) for node, count in entry.trips)
        store[MeasurementKey(entry.kind, entry.digest, trips)] = Measurements(**arrays)
    return store


def _read_metrics(file: Path) -> Metrics:
    """Read the training log. Damaged lines are skipped with a warning, as they must not keep weights from loading."""
    if not file.exists():
        return []
    lines = [line for line in file.read_bytes().splitlines() if line.strip()]
    records = []
    for line in lines:
        with suppress(ValueError):
            record = json.loads(line)
            if isinstance(record, dict):
                records.append(record)
    if len(records) < len(lines):
        log.warning("Warning: skipped %s of %s", pluralize(len(lines) - len(records), "damaged line"), file)
    return records
