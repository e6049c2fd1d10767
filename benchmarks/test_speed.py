"""Every case and contender under pytest-benchmark. Nothing here asserts a time."""

import pytest

from benchmarks.cases import CASES, CONTENDERS, OURS

PAIRS = [
    pytest.param(case, contender, id=f"{case.name}-{contender}")
    for case in CASES
    for contender in CONTENDERS
    if contender in case.runs(400)
]


@pytest.mark.parametrize(("case", "contender"), PAIRS)
def test_speed(benchmark, case, contender):
    runs = case.runs(40_000 if benchmark.disabled else 20_000_000)
    ours = runs[OURS]()
    runs[contender]()  # compile, and warm the caches
    benchmark.group = case.name
    case.check(contender, benchmark(runs[contender]), ours)
