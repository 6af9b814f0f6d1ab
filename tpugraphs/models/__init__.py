"""The `CostModel`, the scorers behind it, its correction by measurements, and its run folders."""
