"""Data as users hold it gives the result of the same values as float64."""

import importlib.util
import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmetrics as fm
from tests.helpers import METRICS

ROWS = 70_001
SOME = ["mae", "medae", "msle", "r2"]
Y, P, W = np.random.default_rng(0).integers(1, 100, size=(3, ROWS)).astype(float)
HOLES = np.random.default_rng(1).random(ROWS) < 0.1
CUTS = [0, 0, 1, 4, 1500, 1500, 66_000, ROWS]


def scores(y, p, w=None, **options):
    report = fm.evaluate(y, p, SOME, sample_weight=w, multioutput="raw_values", **options)
    return report.to_dict()


def read_back(values):
    """Each value as the kernels read it: the bias of its own output, against zeros."""
    row = values[None, :]
    return fm.evaluate(np.zeros(row.shape), row, "bias", multioutput="raw_values")["bias"]


def frozen(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1)


def record_field(values):
    records = np.zeros(len(values), dtype=[("flag", "u1"), ("value", ">f4")])
    records["value"] = values
    return records["value"]


def chunked(array):
    return pa.chunked_array([array[a:b] for a, b in itertools.pairwise(CUTS)])


VECTORS = {
    **{
        order + code: lambda v, dtype=order + code: v.astype(dtype)
        for code in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g"]
        for order in "<>"
    },
    "list": np.ndarray.tolist,
    "read-only": frozen,
    "unaligned": unaligned,
    "reversed": lambda v: v[::-1].copy()[::-1],
    "every third": lambda v: v.repeat(3)[::3],
    "every twentieth": lambda v: v.repeat(20)[::20],
    "one-field records": lambda v: v.view([("value", "f8")]),
    "record field": record_field,
    "masked, with no mask": np.ma.array,
    "pandas": lambda v: pd.Series(v, index=np.arange(len(v))[::-1]),
    "pandas index": pd.Index,
    "pandas nullable": lambda v: pd.array(v, dtype="UInt8"),
    "pandas categorical": pd.Categorical,
    "pandas sparse": pd.arrays.SparseArray,
    "pandas text": lambda v: pd.Series(v).astype(str),
    "polars": lambda v: pl.from_arrow(chunked(pa.array(v)), rechunk=False),
    "polars int128": lambda v: pl.Series(v).cast(pl.Int128),
    "polars decimal": lambda v: pl.Series(v).cast(pl.Decimal(10, 2)),
    "arrow": lambda v: chunked(pa.array(v)),
    "arrow int16": lambda v: chunked(pa.array(v.astype("i2"))),
    "arrow float16": lambda v: pa.array(v.astype("f2")),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors(kind):
    convert = VECTORS[kind]
    assert scores(convert(Y), P) == scores(Y, P)
    assert scores(Y, convert(P), convert(W)) == scores(Y, P, W)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", ">i2", "i4", "u4", "i8", "u8", "f4", ">f4", "g"]
)
def test_the_ends_of_each_dtype(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo("f4")
        values = np.array([info.min, info.max, info.smallest_subnormal, -1, 0], dtype) / dtype.type(
            3
        )
        values = values.astype(dtype)
    else:
        values = np.array(
            [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max], dtype
        )
    np.testing.assert_array_equal(read_back(values), values.astype(float))


def test_every_float16():
    values = np.arange(2**16, dtype="u2").view("f2")
    finite = values[np.isfinite(values)]
    np.testing.assert_array_equal(read_back(finite), finite.astype(float))


WITH_HOLES = {
    **{code: lambda v, code=code: np.where(HOLES, np.nan, v).astype(code) for code in "efg"},
    "masked": lambda v: np.ma.array(np.where(HOLES, np.inf, v), mask=HOLES),
    "masked text": lambda v: np.ma.array(np.where(HOLES, "?", v.astype(str)), mask=HOLES),
    "None": lambda v: np.where(HOLES, None, v).tolist(),
    "pd.NA": lambda v: np.where(HOLES, np.array(pd.NA), v),
    "NaT": lambda v: np.where(HOLES, np.timedelta64("NaT", "s"), v.astype(int).astype("m8[s]")),
    "pandas nullable": lambda v: pd.Series(v, dtype="Int32").mask(HOLES),
    "pandas categorical": lambda v: pd.Series(v.astype(int), dtype="category").mask(HOLES),
    "pandas arrow": lambda v: pd.Series(
        pd.arrays.ArrowExtensionArray(chunked(pa.array(v, mask=HOLES)))
    ),
    "polars": lambda v: pl.from_arrow(chunked(pa.array(v.astype("i4"), mask=HOLES)), rechunk=False),
    "arrow": lambda v: chunked(pa.array(v, mask=HOLES)),
    "arrow dictionary": lambda v: pa.array(v.astype(int), mask=HOLES).dictionary_encode(),
    "arrow decimal": lambda v: pa.array(map(Decimal, v), pa.decimal128(9, 2)).take(
        pa.array(np.arange(ROWS), mask=HOLES)
    ),
}


@pytest.mark.parametrize("argument", ["y_true", "y_pred", "sample_weight"])
@pytest.mark.parametrize("kind", WITH_HOLES)
def test_missing_values(kind, argument):
    data = {"y_true": Y, "y_pred": P, "sample_weight": W}
    plain = {**data, argument: np.where(HOLES, np.nan, data[argument])}
    held = {**data, argument: WITH_HOLES[kind](data[argument])}
    got = scores(*held.values(), nan_policy="omit")
    assert got == scores(*plain.values(), nan_policy="omit")
    assert got["n_omitted"] == HOLES.sum()
    with pytest.raises(ValueError, match=rf"{argument} contains NaN .* row {HOLES.argmax()}\."):
        scores(*held.values())


def test_polars_nulls_without_pyarrow(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    y = pl.Series([2**24 + 1, None], dtype=pl.Int32)
    assert fm.evaluate(y, [2**24, 0], "mae", nan_policy="omit")["mae"] == 1


def test_booleans_with_nulls():
    values = [True, None, False]
    for y in (pa.array(values), pl.Series(values), pd.array(values, dtype="boolean")):
        assert fm.evaluate(y, [0, 0, 0], "mae", nan_policy="omit")["mae"] == 0.5


TABLES = {
    "fortran": np.asfortranarray,
    "float32": lambda t: t.astype("f4"),
    "columns reversed": lambda t: t[:, ::-1].copy()[:, ::-1],
    "lists": np.ndarray.tolist,
    "masked": lambda t: np.ma.masked_invalid(t),
    "list of masked rows": lambda t: [np.ma.array(np.nan_to_num(r), mask=np.isnan(r)) for r in t],
    "pandas": pd.DataFrame,
    "pandas of mixed types": lambda t: pd.DataFrame(t).astype({0: "Int16", 1: "f4"}),
    "polars": lambda t: pl.DataFrame(t, orient="row").fill_nan(None),
    "polars array": lambda t: pl.Series(t),
    "arrow": lambda t: pa.table({str(k): chunked(pa.array(c)) for k, c in enumerate(t.T.copy())}),
}


@pytest.mark.parametrize("rows", [50, 30_000])
@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind, rows):
    y, p = np.c_[np.where(HOLES, np.nan, Y), P, W][:rows], np.c_[W, Y, P][:rows]
    assert scores(TABLES[kind](y), p, nan_policy="omit") == scores(y, p, nan_policy="omit")


def test_a_broadcast_constant():
    assert scores(Y, np.broadcast_to(3.0, ROWS)) == scores(Y, np.full(ROWS, 3.0))


def test_memory_maps_are_read_and_left_unchanged(tmp_path):
    """A write to a read-only map would end the process."""
    maps = []
    for name, values in (("y", np.where(HOLES, np.nan, Y)), ("p", P), ("w", W)):
        np.save(tmp_path / name, values)
        maps.append(np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    mapped, copied = (
        fm.evaluate(y, p, METRICS, sample_weight=w, nan_policy="omit")
        for y, p, w in (maps, map(np.array, maps))
    )
    assert mapped == copied


def test_times_in_different_units():
    seconds, milliseconds = np.array([1, 2], "m8[s]"), np.array([1000, 2500], "m8[ms]")
    assert fm.max_error(seconds, milliseconds) == 500
    noon = pd.Series(pd.to_datetime(["2020-01-01 12:00"], utc=True)).dt.as_unit("s")
    assert fm.max_error(noon, noon.dt.tz_localize(None).dt.tz_localize("Etc/GMT-1")) == 3600
    with pytest.raises(ValueError, match=r"y_true holds a time that does not fit datetime64\[ns\]"):
        fm.max_error(np.array(["9999-12-31"], "M8[D]"), np.array(["2020-01-01"], "M8[ns]"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_each_kernel_sees_a_bad_value(metric, bad):
    what = "NaN" if np.isnan(bad) else "infinity"
    for weighted in (False, True):
        for index, argument in enumerate(["y_true", "y_pred", "sample_weight"][: 2 + weighted]):
            data = [Y.copy(), P.copy(), np.where(HOLES, 0, W) if weighted else None]
            row = np.flatnonzero(HOLES)[-1]
            data[index][row] = bad
            with pytest.raises(ValueError, match=rf"{argument} contains {what} .* row {row}\."):
                fm.evaluate(*data[:2], metric, sample_weight=data[2])


@pytest.mark.parametrize("dtype", "efg")
def test_infinity_is_never_omitted(dtype):
    y, p = np.array([np.nan, 1, np.nan], dtype), np.array([1, 1, -np.inf], dtype)
    with pytest.raises(ValueError, match=r"y_pred contains infinity .* row 2\."):
        fm.evaluate(y, p, nan_policy="omit")


def test_the_first_bad_row_is_named_however_the_work_was_shared():
    y = np.ones((600, 5000))
    p = y.copy()
    y[400, 0] = p[17, 4321] = np.nan
    with pytest.raises(ValueError, match=r"y_pred contains NaN .* row 17, column 4321\."):
        fm.median_absolute_error(y, p)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (
            [1, "two", 3],
            ValueError,
            "y_pred holds 'two' at row 1: could not convert string to float",
        ),
        ([[1], [2], ["x"]], ValueError, "'x' at row 2, column 0"),
        (pa.chunked_array([["1", "2"], ["x"]]), ValueError, "'x' at row 2"),
        (
            pd.DataFrame({"a": ["1", "b", "3"]}),
            ValueError,
            r"y_pred \(column 0\) holds 'b' at row 1",
        ),
        ([1, {}, 3], TypeError, "y_pred holds {} at row 1"),
        ([1, None, 2j], ValueError, "row 2: Complex data not supported"),
        ([1, 10**400, 3], ValueError, "y_pred contains infinity or a value too large .* row 1"),
        (
            [[1], [2], [3, 4]],
            ValueError,
            r"y_pred has an inhomogeneous shape: row 2 has shape \(2,\)",
        ),
        (pl.Series([[1], [2], [3]]), ValueError, "at row 0: a sequence is not a number"),
        ({1, 2, 3}, TypeError, "y_pred should have at least 1 dimension"),
        (np.zeros(3, dtype="f8,f8"), TypeError, "y_pred has dtype .* not numeric"),
    ],
)
def test_messages_name_the_argument_and_the_row(bad, error, message):
    with pytest.raises(error, match=message):
        fm.mean_absolute_error([1, 2, 3], bad)
