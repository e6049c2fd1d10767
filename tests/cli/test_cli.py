import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastmetrics as fm
from fastmetrics._cli import demo
from fastmetrics._cli.main import main

Y, P = np.array([1.0, 4, 9, 2]), np.array([2, 4, 7, 5], dtype=">i2")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, set_threads):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", Y)
    np.save("p.npy", P)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def test_formats(run):
    report = fm.evaluate(Y, P)
    assert run("score", "y.npy", "p.npy") == (0, f"{report}\n", "")
    assert json.loads(run("score", "y.npy", "p.npy", "--format", "json")[1]) == report.to_dict()
    options = ["--format", "csv", "--metrics", "MAE, pinball@1", "--threads", "1"]
    assert run("score", "y.npy", "p.npy", *options)[1] == "n,n_omitted,MAE,pinball@1\n4,0,1.5,0.5\n"
    assert fm.get_num_threads() == 1


@pytest.mark.filterwarnings("default")
def test_missing_values_and_warnings(run):
    np.save("y.npy", [-3, np.nan, 9, 2])
    status, out, err = run("score", "y.npy", "p.npy")
    assert (status, out) == (2, "")
    assert "row 1. To leave such rows out, use --nan-policy omit. (y_true is y.npy)" in err
    status, out, err = run("score", "y.npy", "p.npy", "--nan-policy", "omit", "--format", "json")
    assert (status, json.loads(out)["n"], json.loads(out)["metrics"]["msle"]) == (0, 3, None)
    assert err.startswith("fastmetrics: warning: msle is NaN")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


BAD_FILES = {
    "absent": (lambda path: None, "Cannot read bad.npy: No such file"),
    "folder": (Path.mkdir, "Cannot read bad.npy"),
    "empty": (Path.touch, "bad.npy is not a whole .npy file"),
    "text": (lambda path: path.write_text("1\n2\n3\n4\n5\n"), "bad.npy is not a whole"),
    "cut off": (lambda path: path.write_bytes(Path("y.npy").read_bytes()[:-8]), "is not a whole"),
    "pickle": (lambda path: path.write_bytes(pickle.dumps(Trap())), "is not a whole"),
    "objects": (lambda path: np.save(path, np.array([Trap()] * 4)), "Python objects"),
    "too short": (lambda path: np.save(path, Y[:3]), "inconsistent numbers of samples: [4, 3]"),
    "complex": (lambda path: np.save(path, Y * 1j), "y_pred is bad.npy"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_files(run, kind):
    write, message = BAD_FILES[kind]
    write(Path("bad.npy"))
    status, out, err = run("score", "y.npy", "bad.npy")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not Path("unpickled").exists()


def test_bad_options(run):
    assert "Did you mean 'mae'" in run("score", "y.npy", "p.npy", "--metrics", "maee")[2]
    assert run("score", "y.npy", "p.npy", "--threads", "0")[0] == 2
    assert "\x1b" not in run("score", "y.npy", "\x1b[2J.npy")[2]


def test_the_demo_agrees_with_numpy(run, monkeypatch):
    monkeypatch.setattr(demo, "ROWS", 50_000)
    status, out, _ = run("demo")
    rows = [line.split() for line in out.splitlines()[1:7]]
    assert status == 0
    assert [row[0] for row in rows] == list(fm.evaluate(Y, P))
    assert all(ours == theirs for _, ours, theirs in rows)
    assert "times as fast" in out
