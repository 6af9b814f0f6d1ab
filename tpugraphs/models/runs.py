"""Run folders: `run.json`, one safetensors file, and the metrics log."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash

from tpugraphs import features
from tpugraphs.errors import InputError, naming
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.io.atomic import replacing
from tpugraphs.models.architectures import ARCHITECTURES
from tpugraphs.models.measurements import Measurements
from tpugraphs.models.ranker import Member, Provenance, Ranker

FORMAT_VERSION = 1
MANIFEST = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Run:
    """All that a model is. Measurements are kept by kind and the fingerprint of their program."""

    rankers: Mapping[Kind, Ranker]
    measurements: Mapping[tuple[Kind, str], Measurements] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse to write over anything unasked, and over anything but a run at all."""
    with naming(folder):
        if not folder.exists() or not any(it.name[0] != "." for it in folder.iterdir()):
            return
        if not (folder / MANIFEST).exists() and not (folder / CHECKPOINTS).is_dir():
            raise InputError("the folder holds files, and is not a run; choose a new one")
        if not overwrite:
            finished = (folder / MANIFEST).exists() and not (folder / CHECKPOINTS).is_dir()
            state = "a run is already there" if finished else "an unfinished run is there, which --resume continues"
            raise InputError(f"{state}; --overwrite, or overwrite=True, replaces it")


def write_metrics(metrics: list[dict[str, Any]], folder: Path) -> None:
    with replacing(folder / METRICS) as scratch:
        scratch.write_text("".join(json.dumps(record) + "\n" for record in metrics), encoding="utf-8")


def write_run(run: Run, folder: Path) -> None:
    """The weights are named by their digest and `run.json` comes last, so a run is never half replaced."""
    tensors = {
        f"{kind}/{number}/{name}": tensor.cpu().clone()
        for kind, ranker in run.rankers.items()
        for number, member in enumerate(ranker.members)
        for name, tensor in member.scorer.state_dict().items()
    }
    for (kind, fingerprint), measured in run.measurements.items():
        tensors |= {f"{kind}/{fingerprint}/{name}": torch.tensor(it) for name, it in vars(measured).items()}
    content = safetensors.torch.save(tensors)
    manifest = {
        "format_version": FORMAT_VERSION,
        "features_version": features.VERSION,
        "weights": _weights_name(content),
        "rankers": {kind: _describe(ranker) for kind, ranker in run.rankers.items()},
        "measured": list(run.measurements),
    }
    with replacing(folder / _weights_name(content)) as scratch:
        scratch.write_bytes(content)
    write_metrics(run.metrics, folder)
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
    for old in folder.glob(f"weights-{'[0-9a-f]' * 16}.safetensors"):
        if old.name != manifest["weights"]:
            old.unlink()


def _weights_name(content: bytes) -> str:
    return f"weights-{xxhash.xxh3_64_hexdigest(content)}.safetensors"


def _describe(ranker: Ranker) -> dict[str, Any]:
    members = [{"arch": it.scorer.arch, "settings": it.scorer.settings, "scale": it.scale} for it in ranker.members]
    provenance = {key: sorted(values) for key, values in vars(ranker.provenance).items()}
    return {"members": members, "shipped": ranker.shipped, "provenance": provenance}


def read_run(folder: Path) -> Run:
    with naming(folder):
        if not (folder / MANIFEST).is_file():
            if (folder / CHECKPOINTS).is_dir():
                raise InputError("this run is unfinished; `train --resume` continues it")
            raise InputError(
                f"this is not a run's folder: it has no {MANIFEST}" if folder.exists() else "there is no such run"
            )
        try:
            return _read(folder)
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError(f"the run is damaged: {Path(error.filename).name} is missing") from None
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
            raise InputError(f"the run is damaged: {MANIFEST} or {METRICS} cannot be used ({cause})") from None


def _read(folder: Path) -> Run:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    for key, known in (("format_version", FORMAT_VERSION), ("features_version", features.VERSION)):
        if manifest[key] != known:
            raise InputError(f"its {key} is {manifest[key]}, and this release reads {known}; upgrade tpugraphs")
    name = Path(manifest["weights"]).name
    content = (folder / name).read_bytes()
    if _weights_name(content) != name:
        raise InputError(f"the run is damaged: {name} does not have the checksum in its name")
    states: dict[tuple[str, str], dict[str, torch.Tensor]] = {}
    for key, tensor in safetensors.torch.load(content).items():
        kind, owner, part = key.split("/")
        states.setdefault((kind, owner), {})[part] = tensor

    rankers = {}
    for kind in KINDS:
        described, members = manifest["rankers"][kind], []
        for number, member in enumerate(described["members"]):
            # Building a network draws its first weights, which must not disturb the caller's random numbers.
            with torch.random.fork_rng(devices=[]):
                scorer = ARCHITECTURES[member["arch"]][kind](**member["settings"])
            scorer.load_state_dict(states.get((kind, str(number)), {}))
            members.append(Member(scorer, float(member["scale"])))
        if not members or not all(math.isfinite(member.scale) for member in members):
            raise ValueError(f"no usable {kind} members")
        provenance = Provenance(**{key: frozenset(values) for key, values in described["provenance"].items()})
        rankers[kind] = Ranker(tuple(members), provenance, bool(described["shipped"]))
    measurements = {
        (kind, fingerprint): Measurements(**{name: it.numpy() for name, it in states[kind, fingerprint].items()})
        for kind, fingerprint in manifest["measured"]
    }
    lines = (folder / METRICS).read_bytes().splitlines() if (folder / METRICS).exists() else []
    return Run(rankers, measurements, [json.loads(line) for line in lines])
