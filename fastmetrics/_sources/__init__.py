"""Opening what a caller passes (arrays, chunks, tables or files) as a `Source`."""
