"""Reading tables and files, as batches of the columns that the caller named."""
