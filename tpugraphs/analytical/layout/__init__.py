"""What a layout config changes in a whole program.

The time is a sum of terms with no overlap, and a start for each kernel. A collective counts as one pass over HBM, and
only matmuls and convolutions have arithmetic. A config is priced in these steps:

1. `regions`: ops that keep a layout join their tensors into regions, each with one layout.
2. `requests`: the compiler accepts or ignores each layout that the config asks for.
3. `leaders`: a region takes the first accepted request among its foremost tensors, or else its cheapest layout.
4. `sites`: each op works in the layout that arrives if it can, and else has the tensor copied.
5. `terms`: those layouts cost `traffic` with its padding, copies, and `arithmetic`.

The dataset's requests are **hints**. Those of a user's program are **mandatory**, or `obeyed`.
"""
