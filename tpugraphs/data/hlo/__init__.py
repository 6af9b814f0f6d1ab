"""Reading HLO modules, as protobufs or as text, into the nodes and edges that the dataset uses."""
