"""Confidence intervals, by a bootstrap of buckets of rows. docs/comparing.md has the method."""
