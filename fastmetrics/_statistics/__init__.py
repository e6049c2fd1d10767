"""Statistics that can be updated with rows and merged with each other, such as sums and moments.

Nothing here knows a metric by name, or how rows are laid out in memory.
"""
