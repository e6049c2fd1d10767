"""Checks of the caller's arguments, which become a chunk of views without being copied."""
