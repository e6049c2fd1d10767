"""Searching a table for the slices of its rows in which a model does worse than elsewhere."""
