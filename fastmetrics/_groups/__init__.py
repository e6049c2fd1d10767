"""Group keys: their labels, equality, ids and order."""
