"""Weights as users meet them: the cost model, ensembles and run folders."""
