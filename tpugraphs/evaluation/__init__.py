"""Metrics and reports. These know scores, and nothing of the models that gave them."""
