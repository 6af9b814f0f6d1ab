"""Array operations that NumPy lacks: hashing and grouping rows, ragged ranges, and connected components.

A *key* is a 64-bit hash that stands for a row or a multiset. Equal values have equal keys, and collisions are too rare
to be checked for. A *segment* is a run of consecutive elements in a flat array that holds many lists, as in CSR.
"""

import numpy as np

# Fixed random multipliers. They are odd, so multiplying by one modulo 2**64 loses no bits.
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=1024, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def scramble_keys(keys: np.ndarray) -> np.ndarray:
    """Scramble integers with a nonlinear hash, so that the sum of the results is a key of their multiset.

    Args:
        keys: Integers, of any shape.

    Returns:
        uint64 hashes of the same shape.
    """
    keys = (keys.astype(np.uint64) + _MULTIPLIERS[0]) * _MULTIPLIERS[1]
    keys ^= keys >> np.uint64(32)
    keys *= _MULTIPLIERS[2]
    return keys ^ (keys >> np.uint64(29))


def row_keys(*blocks: np.ndarray) -> np.ndarray:
    """Hash each row of several arrays that are placed side by side.

    Args:
        *blocks: Arrays of shape (rows, ...), with at most 1,024 values a row in total. Floats are hashed by their bits.

    Returns:
        (rows,) uint64 keys.

    Example:
        >>> keys = row_keys(np.array([1, 1, 1]), np.float32([[0.5, 2], [0.5, 2], [2, 0.5]]))
        >>> bool(keys[0] == keys[1] != keys[2])
        True
    """
    keys = np.zeros(len(blocks[0]), dtype=np.uint64)
    first_column = 0
    for block in blocks:
        width = np.prod(block.shape[1:], dtype=int)
        words = block.view(f"u{block.itemsize}").reshape(len(block), width)
        # Multiplication carries bits only upwards, so the high half of a 64-bit value is folded onto its low half.
        words = words ^ (words >> np.uint64(32)) if block.itemsize == 8 else words.astype(np.uint64)
        keys += words @ _MULTIPLIERS[first_column : first_column + width]
        first_column += width
    return scramble_keys(keys)


def group_by_key(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group equal keys, and number the groups in ascending order of their keys.

    Args:
        keys: (n,) sortable values.

    Returns:
        (groups,) the index of one member of each group, which need not be its first, and (n,) the group of each key.

    Example:
        >>> representatives, groups = group_by_key(np.array([7, 3, 7]))
        >>> groups.tolist()
        [1, 0, 1]
    """
    _, groups = np.unique(keys, return_inverse=True)
    representatives = np.zeros(groups.max(initial=-1) + 1, dtype=np.int64)
    representatives[groups] = np.arange(len(keys))
    return representatives, groups


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group equal rows exactly, without hashing, and number the groups in the order of their bytes.

    Args:
        rows: (n, ...) values of any numeric type.

    Returns:
        (groups,) the index of the first row of each group, and (n,) the group of each row.

    Example:
        >>> first, groups = distinct_rows(np.array([[2, 1], [0, 5], [2, 1]]))
        >>> first.tolist(), groups.tolist()
        ([1, 0], [1, 0, 1])
    """
    rows = np.ascontiguousarray(rows)
    row_bytes = rows.view(f"V{rows[0].nbytes}").ravel() if rows.size else np.zeros(len(rows))
    _, first, groups = np.unique(row_bytes, return_index=True, return_inverse=True)
    return first, groups


def segment_starts(counts: np.ndarray) -> np.ndarray:
    """Return the offset at which each segment starts: the exclusive cumulative sum of their lengths.

    Args:
        counts: (segments,) lengths.

    Returns:
        (segments,) offsets, the first of which is 0.
    """
    return np.cumsum(counts) - counts


def concat_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each start and count, without a Python loop.

    Args:
        starts: (ranges,) the first value of each range.
        counts: (ranges,) the length of each range.

    Returns:
        (counts.sum(),) integers.

    Example:
        >>> concat_ranges(np.array([10, 20]), np.array([2, 1])).tolist()
        [10, 11, 20]
    """
    shifts = np.repeat(starts - segment_starts(counts), counts)
    return shifts + np.arange(len(shifts))


def expand_pairs(counts: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Expand pairs of segments into all pairs of their elements.

    Args:
        counts: (segments,) lengths. Elements are numbered through one segment after another.
        left: (segment pairs,) the first segment of each pair.
        right: (segment pairs,) the second segment of each pair.

    Returns:
        Three arrays of shape (element pairs,): the left element, the right element, and the index of the pair of
        segments that they come from.

    Example:
        >>> [part.tolist() for part in expand_pairs(np.array([2, 1, 2]), np.array([0, 1]), np.array([2, 0]))]
        [[0, 0, 1, 1, 2, 2], [3, 4, 3, 4, 0, 1], [0, 0, 0, 0, 1, 1]]
    """
    starts = segment_starts(counts)
    sizes = counts[left] * counts[right]
    pair = np.repeat(np.arange(len(sizes)), sizes)
    position_in_pair = concat_ranges(np.zeros_like(sizes), sizes)
    row, column = np.divmod(position_in_pair, counts[right][pair])
    return starts[left][pair] + row, starts[right][pair] + column, pair


def signed_log(values: np.ndarray) -> np.ndarray:
    """Return `sign(v) * log(1 + |v|)`, which compresses sizes that span ten orders of magnitude.

    Args:
        values: Numbers of either sign, of any shape.

    Returns:
        Floats of the same shape.
    """
    return np.copysign(np.log1p(np.abs(values)), values)


def label_components(pairs: tuple[np.ndarray, np.ndarray], nodes: int) -> np.ndarray:
    """Label the connected components of an undirected graph.

    Args:
        pairs: The two ends of each edge, as two arrays of shape (edges,).
        nodes: The number of nodes, isolated ones included.

    Returns:
        (nodes,) int64 labels from 0, which are equal for nodes that a path joins.
    """
    from scipy.sparse import csgraph, csr_array

    adjacency = csr_array((np.ones(len(pairs[0])), pairs), (nodes, nodes))
    _, labels = csgraph.connected_components(adjacency, directed=False)
    return labels.astype(np.int64)


def follow_pointers(pointers: np.ndarray) -> np.ndarray:
    """Follow each chain of pointers to its end, by pointer jumping.

    Args:
        pointers: (n,) the index that each element points to. The end of a chain points to itself.

    Returns:
        (n,) the end of each element's chain. A cycle, which a damaged file may hold, ends at an arbitrary member.

    Example:
        >>> follow_pointers(np.array([0, 0, 1, 2, 4])).tolist()
        [0, 0, 0, 0, 4]
    """
    for _ in range(len(pointers).bit_length()):
        jumped = pointers[pointers]
        if np.array_equal(jumped, pointers):
            break
        pointers = jumped
    return pointers
