"""What the command's help names too, and so must load without Numba."""

THE_SIX = ("rmse", "mae", "medae", "msle", "r2", "explained_variance")
NAN_POLICIES = ("raise", "omit")
