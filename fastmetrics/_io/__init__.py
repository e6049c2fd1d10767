"""Tables and files, as batches of the columns that were asked for."""
