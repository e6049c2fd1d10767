"""The benchmarks run, at a toy size, and every peer gives our answer."""

from benchmarks.__main__ import main, verdicts
from benchmarks.cases import CASES, FLOOR, OURS, SKLEARN, Case


def test_the_table_and_the_chart(tmp_path, capsys):
    chart = tmp_path / "speed.svg"
    main(["--rows", "4000", "--rounds", "1", "--turn", "0", "--chart", str(chart)])
    table = capsys.readouterr().out
    assert all(f"| {case.name} |" in table for case in CASES)
    assert "<svg" in chart.read_text()


def test_a_miss_is_marked():
    case = Case("example", ("mse",), {FLOOR: 1.3, SKLEARN: 10})
    assert verdicts(case, {OURS: 2, FLOOR: 1, SKLEARN: 30}) == (
        "2.00x the floor (at most 1.3: **missed**); 15.0x scikit-learn (at least 10)"
    )
