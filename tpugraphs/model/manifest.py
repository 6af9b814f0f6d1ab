"""The schema of `run.json`, which describes all that a run's weights file holds."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Kind
from tpugraphs.graph.program import MAX_TRIPS

FORMAT_VERSION = 4

_Rate = Annotated[float, Field(gt=0)]
_Seconds = Annotated[float, Field(ge=0)]
_Count = Annotated[int, Field(ge=0, le=MAX_TRIPS)]


class _Entry(BaseModel):
    """A value is never converted, so that the text "900e9" is no number. A misspelt key is an error too."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class TargetEntry(_Entry):
    """The fields of a `Target`: the chip's figures, and the revision of the analytical model."""

    name: str
    bytes_per_second: _Rate
    flops_per_second: _Rate
    matrix_unit: Annotated[int, Field(gt=0, le=1 << 16)]
    vector_ops_per_second: _Rate
    launch_seconds: _Seconds
    iteration_seconds: _Seconds
    stride_seconds: _Seconds
    revision: Annotated[int, Field(gt=0)]


class ScorerEntry(_Entry):
    """What `Scorer.describe` gives. The architecture's constructor checks its settings."""

    arch: str
    settings: dict[str, Any]
    has_scale: bool = True
    names: dict[Literal["inputs", "outputs"], dict[str, list[str]]] = {}
    physics: TargetEntry | None = None
    breaks_ties: bool = True
    configs_a_step: _Count | None = None
    # No release writes this. A user sets it to false, to load weights under code that was edited on purpose.
    check_outputs: bool = True


def _is_nested(member: Any) -> str:
    return "ensemble" if isinstance(member, dict) and "members" in member else "scorer"


class EnsembleEntry(_Entry):
    """A weighted sum of scorers, or a blend of the ranks of ensembles."""

    members: list[
        Annotated[
            Annotated[ScorerEntry, Tag("scorer")] | Annotated["EnsembleEntry", Tag("ensemble")],
            Discriminator(_is_nested),
        ]
    ] = Field(min_length=1)
    weights: list[float]

    @model_validator(mode="after")
    def _weights_fit_members(self) -> Self:
        if len(self.weights) != len(self.members):
            raise ValueError("there must be one weight for each member")
        if len({type(member) for member in self.members}) > 1:
            raise ValueError("the members must be all scorers or all ensembles")
        if isinstance(self.members[0], EnsembleEntry) and not all(0 < weight <= 1 for weight in self.weights):
            raise ValueError("the weights of a blend must be above 0, and 1 at most")
        return self


class ProvenanceEntry(_Entry):
    """The fields of a `Provenance`."""

    trained_on: list[str]
    selected_on: list[str]
    programs: list[str]
    collections: list[str]
    label_sources: list[str]


class KindEntry(EnsembleEntry):
    """The ensemble for one kind of graph, and what it has seen."""

    shipped: bool
    provenance: ProvenanceEntry


class KindEntries(_Entry):
    layout: KindEntry
    tile: KindEntry


class MeasuredEntry(_Entry):
    """One program that has measurements, and the name of their tensors."""

    kind: Kind
    digest: str
    trips: list[Annotated[list[_Count], Field(min_length=2, max_length=2)]]  # each a loop's node and its trip count
    tensors: str


class Manifest(_Entry):
    """The whole of `run.json`."""

    format_version: int
    weights: Annotated[str, Field(pattern=r"^weights-[0-9a-f]{16}\.safetensors$")]
    ensembles: KindEntries
    measured: list[MeasuredEntry]


def parse_manifest(content: bytes) -> Manifest:
    """Read a `run.json` of any released format.

    Args:
        content: The file's bytes.

    Raises:
        InputError: The format is newer than this release, or a value does not fit the schema. It names the key.
        ValueError, LookupError or TypeError: The file is not even JSON with a format's outline.
    """
    stored = json.loads(content)
    version = stored["format_version"]
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"its format_version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade tpugraphs"
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"there is no format_version {version!r}")
    if version < 3:
        from tpugraphs.model.legacy.formats import upgraded_manifest

        stored = upgraded_manifest(stored)
    try:
        return Manifest.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"the run is damaged: in run.json, {_first_fault(error)}") from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(str(step) for step in fault["loc"] if step not in ("scorer", "ensemble"))
    found = "" if isinstance(fault["input"], dict | list) else f" is {fault['input']!r:.40}"
    return f"{key}{found}: {fault['msg']}"
