"""The schema of `run.json`, which describes all that a run's weights file holds."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Kind
from tpugraphs.graph.program import MAX_TRIPS
from tpugraphs.model.training_summary import TrainingSummary

FORMAT_VERSION = 4

_Rate = Annotated[float, Field(gt=0)]
_Seconds = Annotated[float, Field(ge=0)]
_Count = Annotated[int, Field(ge=0, le=MAX_TRIPS)]


class _StrictEntry(BaseModel):
    """The base of all entries. No value is converted, so the text "900e9" is no number. An unknown key is an error."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class TargetEntry(_StrictEntry):
    """The fields of a `Target`: the chip's figures, and the revision of the analytical model.

    `Target` documents each. The key `matrix_unit` is the side of the MXU.
    """

    name: str
    bytes_per_second: _Rate
    flops_per_second: _Rate
    matrix_unit: Annotated[int, Field(gt=0, le=1 << 16)]
    vector_ops_per_second: _Rate
    launch_seconds: _Seconds
    iteration_seconds: _Seconds
    stride_seconds: _Seconds
    revision: Annotated[int, Field(gt=0)]


class ScorerEntry(_StrictEntry):
    """One scorer, as `Scorer.describe` gives it.

    Attributes:
        arch: The name of its architecture in the registry.
        settings: The arguments of the architecture's constructor, which checks them.
        has_scale: Whether differences of its scores estimate those of log runtime.
        names: The names of its tensors' input and output columns, by which a later release aligns the weights.
        physics: The analytical model that it was trained with, if it uses one.
        breaks_ties: Whether it is a layout network from before release 1.3, which breaks ties where its gate is closed.
        configs_a_step: For a user's unshared module, the batch size that it was trained with, or 0 for the default.
        check_outputs: Whether loading checks that a user's class still gives its stored outputs. No release writes
            this key. A user sets it to false, to load weights under code that was edited on purpose.
        training: How it was trained. Runs before release 1.3 do not say.
    """

    arch: str
    settings: dict[str, Any]
    has_scale: bool = True
    names: dict[Literal["inputs", "outputs"], dict[str, list[str]]] = {}
    physics: TargetEntry | None = None
    breaks_ties: bool = True
    configs_a_step: _Count | None = None
    check_outputs: bool = True
    training: TrainingSummary | None = None


def _member_tag(member: Any) -> str:
    """Tell pydantic which schema a member of an ensemble has."""
    return "ensemble" if isinstance(member, dict) and "members" in member else "scorer"


class EnsembleEntry(_StrictEntry):
    """An `Ensemble`: a weighted sum of scorers, or a blend of the ranks of ensembles.

    Attributes:
        members: All scorers, or all ensembles.
        weights: One for each member.
    """

    members: list[
        Annotated[
            Annotated[ScorerEntry, Tag("scorer")] | Annotated["EnsembleEntry", Tag("ensemble")],
            Discriminator(_member_tag),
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


class ProvenanceEntry(_StrictEntry):
    """The fields of a `Provenance`, which documents them, as sorted lists."""

    trained_on: list[str]
    selected_on: list[str]
    programs: list[str]
    collections: list[str]
    label_sources: list[str]


class KindEntry(EnsembleEntry):
    """The ensemble for one kind of graph.

    Attributes:
        shipped: Whether these are the weights that come with the package.
        provenance: The data that it has seen.
        by_collection: The ensembles that rank some collections in its place. Their scorers are numbered after its own.
    """

    shipped: bool
    provenance: ProvenanceEntry
    by_collection: dict[str, "KindEntry"] = {}


class KindEntries(_StrictEntry):
    """The ensemble for each kind of graph."""

    layout: KindEntry
    tile: KindEntry


class MeasuredEntry(_StrictEntry):
    """One program that has measurements: the fields of its `MeasurementKey`, and where its tensors are.

    Attributes:
        kind: Whether its layout or its tile configs were measured.
        digest: The digest of the program as it was written.
        trips: Pairs of a loop's node and the trip count that `with_trips` gave it.
        tensors: The middle part of its tensors' keys in the weights file, which are `KIND/TENSORS/FIELD`.
    """

    kind: Kind
    digest: str
    trips: list[Annotated[list[_Count], Field(min_length=2, max_length=2)]]
    tensors: str


class Manifest(_StrictEntry):
    """The whole of `run.json`.

    Attributes:
        format_version: The format that the run was written in.
        version: The version of tpugraphs that wrote it. Runs before release 1.3 do not say.
        weights: The name of the weights file, which holds the digest of its content.
        ensembles: The scorers.
        measured: The programs that have measurements.
    """

    format_version: int
    version: str | None = None
    weights: Annotated[str, Field(pattern=r"^weights-[0-9a-f]{16}\.safetensors$")]
    ensembles: KindEntries
    measured: list[MeasuredEntry]


def parse_manifest(content: bytes) -> Manifest:
    """Read a `run.json` of any released format.

    Args:
        content: The file's bytes.

    Returns:
        The manifest in the current schema. Its `format_version` is still the stored one.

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
        raise InputError(f"the run is damaged: in run.json, {_describe_first_error(error)}") from None


def _describe_first_error(error: ValidationError) -> str:
    """Return the dotted key, the value and the message of the first error."""
    first = error.errors()[0]
    key = ".".join(str(step) for step in first["loc"] if step not in ("scorer", "ensemble"))
    found = "" if isinstance(first["input"], dict | list) else f" is {first['input']!r:.40}"
    return f"{key}{found}: {first['msg']}"
