"""The past of many series, reduced to the scales that mase, rmsse, msis and sql divide by."""
