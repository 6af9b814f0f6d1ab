"""What any architecture trains on: examples, and their cache. It needs no torch."""
