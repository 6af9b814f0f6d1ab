"""Running a graph network under many configs, with each distinct state computed once. It knows only graphs and knobs.

A **knob** takes one of a few options in each config. A node's first state depends on a few knobs, and after k layers
on those within k hops. So it has one state for each setting of those, and nodes that are alike share them all.

Here are five nodes in a row. The first reads knob 0, of two options, and the last knob 1, of three. Nodes that start
alike have the same key, as the middle three do.

>>> import numpy as np
>>> from tpugraphs.graph.sharing.colours import Classes
>>> from tpugraphs.graph.sharing.scopes import NONE, Facets
>>> from tpugraphs.graph.sharing.states import states_of
>>> keys, reads = np.array([7, 0, 0, 0, 9]), np.array([[0], [NONE], [NONE], [NONE], [1]])
>>> edge_index = np.array([[0, 1, 2, 3, 1, 2, 3, 4], [1, 2, 3, 4, 0, 1, 2, 3]])

Without looking at any config, find the classes of like nodes before and after one layer. `Facets` is told how many
options each knob has.

>>> classes = Classes.of(keys, reads, Facets([2, 3])).after(1, edge_index)

Now take all six configs, with a row of options for each knob. A plain pass has 5 * 6 states before the layer, and as
many after it.

>>> (states,) = states_of(classes, by_knob=np.array([[0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]]))

Here there are 2 + 1 + 3 before it, as the middle nodes share one.

>>> len(states.node)
6

The layer is a **hop**: a bipartite graph from those to the 2 + 2 + 1 + 3 + 3 after it, where each knob has reached a
neighbour. A conv runs on that.

>>> (hop,) = states.hops
>>> len(set(hop.edge_index[1].tolist()))
11

A node's output under a config is then a look-up. The second node's follows knob 0 alone.

>>> second = states.bins.states_of_outputs()[1]
>>> (second == second[0]).tolist()
[True, True, True, False, False, False]
"""
