"""Simple costs of padding, copies and tiles, which `analytic` adds up and `trees` learns from. They need no torch.

They owe nothing to `physics`, so that those two judge it from outside. Stored runs read them, so they never change.
"""
