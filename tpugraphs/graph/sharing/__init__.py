"""Run a graph neural network under many configs, and compute each distinct node embedding only once.

This package knows about graphs and knobs, and nothing about TPUs. A **knob** takes one of a few options in each
config. A node's input embedding depends on a few knobs, and after k layers on the knobs within k hops. So a node has
few distinct embeddings, however many configs there are, and nodes that are alike share all of theirs. A distinct node
embedding is called a **state**.

Read the tutorial below, and then the files in this order:

- `dependencies.py`: knob partitions and dependency sets, which say what a node's embedding can depend on.
- `colours.py`: Weisfeiler-Lehman colour refinement, which finds the nodes that are alike under every config.
- `blocks.py`: a layer of message passing, as a bipartite graph between the states before it and those after it.
- `states.py`: the states under some configs, and how values of the last states add up to a total for each config.

Tutorial:
    Here are five nodes in a row. The first reads knob 0, which has two options, and the last reads knob 1, which has
    three. Nodes with the same input features have the same key, as the middle three do.

    >>> import numpy as np
    >>> from tpugraphs.graph.sharing.colours import ColourRefinement
    >>> from tpugraphs.graph.sharing.dependencies import NO_PARTITION, KnobPartitions
    >>> from tpugraphs.graph.sharing.states import states_of
    >>> keys = np.array([7, 0, 0, 0, 9])
    >>> reads = np.array([[0], [NO_PARTITION], [NO_PARTITION], [NO_PARTITION], [1]])
    >>> edge_index = np.array([[0, 1, 2, 3, 1, 2, 3, 4], [1, 2, 3, 4, 0, 1, 2, 3]])

    Without looking at any config, colour the nodes before and after one layer. `KnobPartitions` takes the number of
    options of each knob.

    >>> colours = ColourRefinement.of(keys, reads, KnobPartitions([2, 3])).refine(1, edge_index)

    Now take all six configs, with a row of options for each knob. Without sharing, there would be 5 * 6 embeddings
    before the layer, and as many after it.

    >>> (states,) = states_of(colours, by_knob=np.array([[0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]]))

    With sharing there are 2 + 1 + 3 before it, as the three middle nodes have one state between them.

    >>> len(states.node)
    6

    The layer is a **bipartite block**, from those 6 states to the 2 + 2 + 1 + 3 + 3 after it, where each knob has
    reached a neighbour. A PyG conv runs on that block.

    >>> (block,) = states.blocks
    >>> len(set(block.edge_index[1].tolist()))
    11

    A node's output under a config is then a look-up. That of the second node follows knob 0 alone.

    >>> second = states.bins.states_of_outputs()[1]
    >>> (second == second[0]).tolist()
    [True, True, True, False, False, False]
"""
