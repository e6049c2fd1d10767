"""The public functions and classes. The command's help reads this file, so it imports nothing."""

THE_SIX = ("rmse", "mae", "medae", "msle", "r2", "explained_variance")
NAN_POLICIES = ("raise", "omit")
