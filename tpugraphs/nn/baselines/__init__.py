"""The scorers that `gnn` is judged against."""
