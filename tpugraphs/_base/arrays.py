"""Steps on arrays that NumPy lacks: keys for rows, listed ranges, and connected components."""

import numpy as np

_MARKS = np.random.default_rng(0).integers(2**63, size=1024, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def mixed(keys: np.ndarray) -> np.ndarray:
    """Scrambled keys, whose sum is then a key of their multiset."""
    keys = (keys.astype(np.uint64) + _MARKS[0]) * _MARKS[1]
    keys ^= keys >> np.uint64(32)
    keys *= _MARKS[2]
    return keys ^ (keys >> np.uint64(29))


def row_keys(*blocks: np.ndarray) -> np.ndarray:
    """A key for each row of the blocks side by side. Floats count by their bits.

    >>> keys = row_keys(np.array([1, 1, 1]), np.float32([[0.5, 2], [0.5, 2], [2, 0.5]]))
    >>> bool(keys[0] == keys[1] != keys[2])
    True
    """
    keys, used = np.zeros(len(blocks[0]), dtype=np.uint64), 0
    for block in blocks:
        words = block.view(f"u{block.itemsize}").reshape(len(block), np.prod(block.shape[1:], dtype=int))
        # A product moves bits only upwards, so a double's high half is folded onto its low half.
        words = words ^ (words >> np.uint64(32)) if block.itemsize == 8 else words.astype(np.uint64)
        keys += words @ _MARKS[used : used + words.shape[1]]
        used += words.shape[1]
    return mixed(keys)


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One position of each distinct key, and each key's number among them."""
    _, numbers = np.unique(keys, return_inverse=True)
    examples = np.zeros(numbers.max(initial=-1) + 1, dtype=np.int64)
    examples[numbers] = np.arange(len(keys))
    return examples, numbers


def starts_of(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts`, one after another.

    >>> spans(np.array([10, 20]), np.array([2, 1])).tolist()
    [10, 11, 20]
    """
    shifts = np.repeat(starts - starts_of(counts), counts)
    return shifts + np.arange(len(shifts))


def pairs_within(counts: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For groups of so many consecutive members: each member of a `left` group with each of its `right` one, and
    which pair of groups that is.

    >>> [part.tolist() for part in pairs_within(np.array([2, 1, 2]), np.array([0, 1]), np.array([2, 0]))]
    [[0, 0, 1, 1, 2, 2], [3, 4, 3, 4, 0, 1], [0, 0, 0, 0, 1, 1]]
    """
    starts, sizes = starts_of(counts), counts[left] * counts[right]
    pair = np.repeat(np.arange(len(sizes)), sizes)
    row, column = np.divmod(spans(0 * sizes, sizes), counts[right][pair])
    return starts[left][pair] + row, starts[right][pair] + column, pair


def signed_log(values: np.ndarray) -> np.ndarray:
    """For sizes, which span ten decades."""
    return np.copysign(np.log1p(np.abs(values)), values)


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first position of each distinct row, in the order of their bytes, and each row's number among them.

    >>> [part.tolist() for part in distinct_rows(np.array([[2, 1], [0, 5], [2, 1]]))]
    [[1, 0], [1, 0, 1]]
    """
    rows = np.ascontiguousarray(rows)
    keys = rows.view(f"V{rows[0].nbytes}").ravel() if rows.size else np.zeros(len(rows))
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def components(pairs: tuple[np.ndarray, np.ndarray], nodes: int) -> np.ndarray:
    """A number for each node, the same for those that a path of pairs joins."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    graph = csr_array((np.ones(len(pairs[0])), pairs), (nodes, nodes))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def followed(pointers: np.ndarray) -> np.ndarray:
    """Where each chain of pointers ends. One that goes round in a circle, as a damaged file's may, ends anywhere.

    >>> followed(np.array([0, 0, 1, 2, 4])).tolist()
    [0, 0, 0, 0, 4]
    """
    for _ in range(len(pointers).bit_length()):
        if np.array_equal(further := pointers[pointers], pointers):
            break
        pointers = further
    return pointers
