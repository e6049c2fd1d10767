"""The ``fastmetrics`` command."""
