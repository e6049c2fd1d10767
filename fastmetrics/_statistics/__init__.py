"""Mergeable accounts of rows. Nothing here knows a metric by name, or where rows lie."""
