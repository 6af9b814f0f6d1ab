"""Computing each distinct state of a graph network once, over many configs."""
