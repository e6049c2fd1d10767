"""The past of many series, reduced to the scales that mase, rmsse and msis divide by."""
