"""Scorers as users meet them: by name, in ensembles, corrected by measurements, and in run folders."""
