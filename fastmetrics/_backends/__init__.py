"""Back ends: `reduce(plan, chunk)` gives a state."""
