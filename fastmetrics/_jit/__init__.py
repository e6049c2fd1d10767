"""Turning Python functions into machine code. Nothing here knows about metrics."""
