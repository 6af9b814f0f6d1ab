"""Plumbing that knows nothing of graphs: errors, tables, progress bars and safe writes."""
