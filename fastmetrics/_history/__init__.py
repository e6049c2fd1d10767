"""The past of many series: reading it in time order, and matching it to the scored rows."""
