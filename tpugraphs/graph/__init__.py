"""What things are: programs, nodes, layouts, tiles, knobs, and a graph with its configs."""
