"""Running a task on each partition where it lies, and merging the results in a tree.

An engine knows nothing of metrics. A worker may lack fastmetrics, so what an engine ships is
defined inside functions, which cloudpickle sends by value, and refers to nothing in this package.
"""

from collections.abc import Callable
from typing import Any

# task(payload, number, data) reduces a partition, and task(payload, None, results) merges some.
Task = Callable[[bytes, int | None, Any], bytes]
# Runs a task with its payload over all partitions.
Engine = Callable[[Task, bytes], bytes]
