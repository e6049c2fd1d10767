"""The figures. Only this package imports matplotlib, and its `scales` and `histogram2d` do not."""
