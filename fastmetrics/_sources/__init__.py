"""Where chunks come from: users' data, checked and wrapped without copying."""
