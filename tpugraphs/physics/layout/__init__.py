"""What a layout config changes in a whole program.

The time is a sum of terms with no overlap, and a start for each kernel. A collective counts as one pass over memory,
only products have arithmetic, and a loop of unknown trips counts once.

A region takes the first layout that is forced among its three foremost tensors: outputs before operands, and costlier
products first. Arguments and results have layouts of their own. A layout that is obeyed costs a copy, and a fifth of
another for the detour that the compiler does not always cancel.
"""
