"""Users' arguments, checked and wrapped without copying: numbers as a chunk, labels as keys."""
