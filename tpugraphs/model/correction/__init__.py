"""Correcting any scorer's scores of one program by measured runtimes. It needs no torch."""
