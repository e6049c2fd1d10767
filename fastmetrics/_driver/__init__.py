"""Running the passes that a set of metrics needs over a source."""
