"""The architectures of release 1.0, with all that their scores depend on: features, networks and correction.

Stored runs must keep their scores, so this folder is frozen. Code here may get faster, and nothing else.
"""
