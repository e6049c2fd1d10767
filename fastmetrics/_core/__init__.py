"""Statistics and the data that they read. Nothing here knows a metric by name."""
