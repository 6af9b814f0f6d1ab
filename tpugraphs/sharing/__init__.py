"""Running a graph network under many configs, with each distinct state computed once. It knows only graphs and knobs.

A **knob** takes one of a few options in each config. A node's first state depends on a few knobs, and after k layers
on those within k hops. So it has one state for each setting of those, and nodes that are alike share them all.

Here are five nodes in a row. The first reads a knob of two options, and the last a knob of three.

>>> import numpy as np
>>> from tpugraphs.sharing.classes import Classes
>>> from tpugraphs.sharing.scopes import NONE, Facets
>>> from tpugraphs.sharing.states import states_of
>>> keys, reads = np.array([7, 0, 0, 0, 9]), np.array([[0], [NONE], [NONE], [NONE], [1]])
>>> edge_index = np.array([[0, 1, 2, 3, 1, 2, 3, 4], [1, 2, 3, 4, 0, 1, 2, 3]])
>>> classes = Classes.of(keys, reads, Facets([2, 3])).after(1, edge_index)
>>> (states,) = states_of(classes, by_knob=np.array([[0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]]))

Under these six configs, a plain pass has 30 states before the layer and 30 after it.

>>> len(states.node), len(states.hops[0].own)
(6, 11)
>>> [len(set(by_config)) for by_config in states.bins.states_of_outputs().tolist()]
[2, 2, 1, 3, 3]
"""
