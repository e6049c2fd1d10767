"""Whole jobs, from a user's data to a table of scores, beside the obvious other way to do each."""
