"""Splitting graphs into cross-validation folds, so that related graphs are held out together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs.graph.graphs import KINDS, Graph
from tpugraphs.nn.features.examples import Example

# The names of the user's groups, by file or graph. One that the user lists twice has two.
GroupsBySource = Mapping[Hashable, list[str]]


class CrossValidationFold(NamedTuple):
    """One split of the graphs of one kind.

    Attributes:
        held_out: The graphs to evaluate on.
        training: The graphs to train on.
    """

    held_out: list[Example]
    training: list[Example]


def check_groups(graphs: list[Graph | Path], groups: Iterable[Hashable] | None, by: str) -> GroupsBySource | None:
    """Check the `groups` that a user passed to `crossval`, and attach them to the graphs.

    Args:
        graphs: The graphs or their files, in the user's order.
        groups: A name or a number for each graph, in a list or in an array of Arrow, NumPy, torch or pandas.
        by: The user's `by`, which must be "program" if there are groups.

    Returns:
        The groups in the form that `split_into_folds` takes, or None if the user gave none.

    Raises:
        InputError: If there is not one name or number for each graph, or `by` is "graph".
    """
    if groups is None:
        return None
    values = _as_python_values(groups)
    if isinstance(values, str | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise wrong_type("groups as a list, with a name or a number for each graph", groups)
    if by != "program":
        raise InputError(f"folds are by `groups` or by {by}, not by both")
    labels = [label.item() if isinstance(label, np.generic) else label for label in values]
    if len(labels) != len(graphs):
        raise InputError(
            f"there are {pluralize(len(labels), 'group')} for {pluralize(len(graphs), 'graph')}: give one for each"
        )
    for label in labels:
        if not isinstance(label, str | int | float) or label != label:  # NaN differs from itself.
            raise InputError(f"each graph's group must be a name or a number, not {label!r:.60}")

    # 1 and "1" are two groups, but 1 and 1.0 are one.
    name_of_label: dict[Hashable, str] = {}
    groups_by_source: dict[Hashable, list[str]] = defaultdict(list)
    for source, label in zip(graphs, labels, strict=True):
        groups_by_source[_source_key(source)].append(name_of_label.setdefault(label, repr(label)))
    return groups_by_source


def _as_python_values(groups: object) -> object:
    if hasattr(groups, "to_pylist"):  # Arrow
        return groups.to_pylist()
    if hasattr(groups, "tolist"):  # NumPy, torch and pandas
        return groups.tolist()
    return groups


def _source_key(source: Graph | Path) -> Hashable:
    return source if isinstance(source, Path) else id(source)


def split_into_folds(
    examples: list[Example], by: str, groups: GroupsBySource | None, max_folds: int, seed: int
) -> list[CrossValidationFold]:
    """Split the layout graphs into folds, and then the tile graphs.

    Args:
        examples: The labelled graphs.
        by: "program" to keep each program's graphs, or each group's, in one fold. "graph" for a fold for each graph.
        groups: The result of `check_groups`. Groups take the place of programs.
        max_folds: The largest number of folds for each kind, by program or by group.
        seed: The seed of the shuffle that assigns programs or groups to folds.

    Returns:
        The folds. Each graph is held out in exactly one, together with any graph that is equal to it.

    Raises:
        InputError: If all the graphs of a kind must stay together.
    """
    folds = []
    for kind in KINDS:
        of_kind = [example for example in examples if example.summary.kind == kind]
        if not of_kind:
            continue
        clusters = _cluster_names(of_kind, by, groups)
        distinct_clusters = sorted(set(clusters))
        if len(distinct_clusters) < 2:
            raise _single_cluster_error(of_kind, kind, by, has_groups=groups is not None)
        if by == "graph":
            num_folds = len(distinct_clusters)
        else:
            np.random.default_rng(seed).shuffle(distinct_clusters)
            num_folds = min(max_folds, len(distinct_clusters))
        for fold in range(num_folds):
            held_out_clusters = set(distinct_clusters[fold::num_folds])
            held_out = [example for example, name in zip(of_kind, clusters, strict=True) if name in held_out_clusters]
            training = [
                example for example, name in zip(of_kind, clusters, strict=True) if name not in held_out_clusters
            ]
            folds.append(CrossValidationFold(held_out, training))
    return folds


def _cluster_names(examples: list[Example], by: str, groups: GroupsBySource | None) -> list[str]:
    """Name each example's cluster: the graphs that are connected to it by a fingerprint, and a program or a group."""
    clusters = DisjointSet()
    for example in examples:
        if groups is not None:
            links = groups[_source_key(example.source)]
        elif by == "program":
            links = [example.program_name]
        else:
            links = []
        clusters.add(example.summary.fingerprint)
        for link in links:
            # The space makes a program's or a group's name sort before any fingerprint, so that it names the cluster.
            clusters.add(f" {link}")
            clusters.merge(example.summary.fingerprint, f" {link}")
    name_of_root = {clusters[min(members)]: min(members) for members in clusters.subsets()}
    return [name_of_root[clusters[example.summary.fingerprint]] for example in examples]


def _single_cluster_error(examples: list[Example], kind: str, by: str, has_groups: bool) -> InputError:
    message = f"the {kind} graphs are all one {'group' if has_groups else by}, so there is nothing to train on"
    if has_groups:
        message += "; equal graphs join their groups"
    elif by == "program" and len({example.summary.fingerprint for example in examples}) > 1:
        message += "; --by graph holds out one graph at a time"
    return InputError(message)
