"""Adding accumulators, feeding them tables, and regrouping their results."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmetrics as fm
from tests.helpers import assert_same

METRICS = ["rmse", "bias", "huber", "max_error", "pearson", "medae", "d2_pinball@0.3"]
KEYS = ["day", "shop", "size"]

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.lognormal(size=(600, 3)), columns=["y", "p", "w"]).assign(
    day=pd.Timestamp("2024-01-30") + pd.to_timedelta(RANDOM.integers(6, size=600), "D"),
    shop=RANDOM.choice(["a", "b"], 600),
    size=RANDOM.choice([9, 10], 600),
)


def fed(rows, metrics=METRICS, keys=KEYS, **options):
    by = {key: rows[key] for key in keys} or None
    return fm.Accumulator(metrics, **options).update(
        rows["y"], rows["p"], sample_weight=rows["w"], by=by
    )


def expected(by=KEYS, metrics=METRICS, **options):
    return fm.evaluate_table(FRAME, "y", "p", metrics, sample_weight="w", by=by, **options)


def test_a_sum_is_new_and_its_terms_are_unchanged():
    parts = [fed(FRAME[k::3]) for k in range(3)]
    before = [part.to_bytes() for part in parts]
    assert_same(sum(parts).result(), expected())
    for total in (parts[0] + parts[1], sum(parts[:1]), fm.Accumulator(METRICS) + parts[2]):
        total.merge(parts[1]).reset()
    assert [part.to_bytes() for part in parts] == before


def test_what_cannot_be_added():
    for left, right in [(fed(FRAME), 1), (1, fed(FRAME)), (None, fed(FRAME))]:
        with pytest.raises(TypeError, match="unsupported operand"):
            left + right
    with pytest.raises(ValueError, match="cannot merge: metrics is"):
        fed(FRAME) + fed(FRAME, METRICS[1:])


@pytest.mark.parametrize("keys", [[], KEYS])
def test_metrics_merge_in_any_order(keys):
    own = fm.metric(lambda y, p: abs(y - p) ** 3, name="cubic")
    metrics, random = [*METRICS, own], np.random.default_rng(0)
    total = fm.Accumulator(metrics)
    for part in range(4):
        shuffled = [metrics[k] for k in random.permutation(len(metrics))]
        saved = fed(FRAME[part::5], shuffled, keys).to_bytes()
        total.merge(fm.Accumulator.from_bytes(saved, metrics=[own]))
    total.update_table(FRAME[4::5], "y", "p", sample_weight="w", by=keys)
    report = fm.Accumulator.from_bytes(total.to_bytes(), metrics=[own]).result()
    assert list(report) == [*METRICS, "cubic"]
    assert_same(report, expected(keys, metrics))


@pytest.mark.parametrize("version", "123")
def test_old_states_merge_in_any_order(version):
    (path,) = Path(__file__).parents[1].glob(f"states/{version}/weighted.*")
    old = fm.Accumulator.from_bytes(path.read_bytes())
    names, options = list(old.result()), {"multioutput": "raw_values", "nan_policy": "omit"}
    rows = FRAME[["y", "w"]].to_numpy(), FRAME[["p", "y"]].to_numpy()
    alike, reverse = (fm.Accumulator(k, **options).update(*rows) for k in (names, names[::-1]))
    assert (old + reverse).result() == (old + alike).result()
    assert (reverse + old).result() == (alike + old).result()


@pytest.mark.parametrize("keys", [k for n in range(4) for k in itertools.permutations(KEYS, n)])
def test_any_keys_in_any_order(keys):
    total = fed(FRAME[:100]) + fed(FRAME[100:])
    assert_same(total.result(by=keys), expected(keys))
    if "day" in keys:
        assert_same(total.result(by=keys, window="3d"), expected(keys, window="3d"))
    assert_same(total.result(), expected())


def test_a_lone_key_answers_to_the_name_of_its_series():
    total = fm.Accumulator("mae").update(FRAME["y"], FRAME["p"], by=FRAME["shop"])
    assert total.result(by="shop") == total.result(by="group") == total.result()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shops"}, "no key 'shops'. Did you mean 'shop'. Its keys are 'day', 'shop'"),
        ({"by": ["day", "day"]}, "named twice"),
        ({"by": FRAME["shop"]}, "must be the name of a key"),
        ({"by": "shop", "window": "7d"}, "needs a key of dates or times, but 'shop' has"),
        ({"by": [], "window": "7d"}, "the rows have no key"),
        ({"window": "week"}, "must be a period"),
    ],
)
def test_refusals_of_result(options, message):
    with pytest.raises(ValueError, match=message):
        fed(FRAME).result(**options)


def test_no_rows_in_any_grouping():
    with pytest.warns(RuntimeWarning, match="no rows"):
        assert fm.Accumulator("medae").result(by="day", window="7d").n == 0


def history(last_day):
    days = pd.date_range(end=last_day, periods=2)
    past = pd.DataFrame({"y": [0, 2, 0, 4], "shop": list("aabb"), "day": [*days, *days]})
    return fm.History.from_table(past, "y", by="shop", time="day")


def test_regrouping_with_a_history():
    total, past = fed(FRAME, "mase"), history("2024-01-29")
    report, plain = total.result(by="shop", history=past), expected("shop", "mae")
    np.testing.assert_allclose(report["mase"], plain["mae"] / [2, 4])
    assert report.overall["mase"] == pytest.approx(report["mase"].mean())
    with pytest.raises(ValueError, match="would leak into its own scale"):
        total.result(by="shop", history=history("2024-01-30"))
    for keys in ("size", []):
        pooled = total.result(by=keys, history=past).overall
        assert pooled["mase"] == pytest.approx(report.overall["mase"])


def test_tables_of_every_kind_mix_with_arrays_and_saved_states(tmp_path):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    FRAME[100:200].to_parquet(tmp_path / "rows.parquet")
    total, columns = fed(FRAME[:100]), {"sample_weight": "w", "by": KEYS}
    total.update_table(tmp_path / "rows.parquet", "y", "p", **columns)
    total = pickle.loads(pickle.dumps(total))
    with dask.config.set(scheduler="synchronous"):
        total.update_table(dd.from_pandas(FRAME[200:400], npartitions=3), "y", "p", **columns)
    rest = FRAME[400:].reset_index()
    join = {"predictions": rest[["index", "p"]][::-1], "on": "index"}
    assert total.update_table(rest.drop(columns="p"), "y", "p", **columns, **join) is total
    assert repr(total).endswith(": 600 rows>")
    assert_same(
        total.result(by=["shop", "day"], window="2d"), expected(["shop", "day"], window="2d")
    )


def test_text_files_give_what_evaluate_table_does(tmp_path):
    options = {"by": KEYS, "delimiter": ";", "decimal": ","}
    total = fm.Accumulator(METRICS)
    for part in range(2):
        FRAME[part::2].to_csv(tmp_path / f"{part}.csv", sep=";", decimal=",")
        total.update_table(tmp_path / f"{part}.csv", "y", "p", **options)
    report = fm.Accumulator.from_bytes(total.to_bytes()).result(window="3d")
    assert_same(report, fm.evaluate_table(tmp_path, "y", "p", METRICS, window="3d", **options))


def test_a_window_reads_dates_in_the_format_of_their_table():
    def written_as(layout):
        rows = FRAME.assign(day=FRAME["day"].dt.strftime(layout))
        options = {"sample_weight": "w", "by": KEYS, "time_format": layout}
        return fm.Accumulator(METRICS).update_table(rows, "y", "p", **options)

    total = sum([fm.Accumulator(METRICS), written_as("%Y-%d-%m")])
    total = fm.Accumulator.from_bytes(total.to_bytes())
    np.testing.assert_equal(total.result(by="day", window="3d").n, expected("day", window="3d").n)
    with pytest.raises(ValueError, match="text in several formats"):
        (total + written_as("%d%m%y")).result(window="3d")


def test_bins_in_tables():
    by, total = [fm.bins("day", "2d"), fm.bins("p", [1])], fm.Accumulator(METRICS)
    for part in range(2):
        total.update_table(FRAME[part::2], "y", "p", sample_weight="w", by=by)
    total = fm.Accumulator.from_bytes(total.to_bytes())
    assert_same(total.result(by="day", window="4d"), expected(by[0], window="4d"))
    assert_same(total.result(by="p"), expected(by[1]))
    with pytest.raises(ValueError, match="no whole number"):
        total.result(window="3d")
    with pytest.raises(ValueError, match="Give the edges instead"):
        fm.Accumulator().update_table(FRAME, "y", "p", by=fm.bins("p", 4))


def test_a_table_of_quantiles_and_a_sketch():
    y_pred = fm.Quantiles({0.1: "w", 0.5: "p", 0.9: "high"})
    ordered = FRAME.assign(w=0.0, p=FRAME["y"] / 2, high=FRAME["y"])
    total = fm.Accumulator().update_table(ordered, "y", y_pred)
    assert total.result() == fm.evaluate_table(ordered, "y", y_pred)
    with pytest.raises(ValueError, match="earlier rows have Quantiles"):
        total.update_table(FRAME, "y", "p")
    sketch = fm.Accumulator("medae", quantile_rtol=0.01).update_table(FRAME, "y", "p")
    of_arrays = fm.Accumulator("medae", quantile_rtol=0.01).update(FRAME["y"], FRAME["p"])
    assert sketch.result() == of_arrays.result()


def test_a_table_that_fails_adds_nothing(tmp_path):
    FRAME.to_parquet(tmp_path / "0.parquet")
    FRAME.assign(p=np.inf).to_parquet(tmp_path / "1.parquet")
    for total in (fm.Accumulator(METRICS), fed(FRAME)):
        before = total.to_bytes()
        with pytest.raises(ValueError, match=r"infinity.*1\.parquet"):
            total.update_table(tmp_path, "y", "p", by=KEYS)
        with pytest.raises(ValueError, match="no rows"):
            total.update_table(FRAME[:0], "y", "p", by=KEYS)
        assert total.to_bytes() == before
    with pytest.raises(ValueError, match="these are grouped by 'shop'"):
        total.update_table(FRAME, "y", "p", by="shop")
    assert total.to_bytes() == before
    with pytest.raises(ValueError, match="is for grids"):
        fm.Accumulator(axis=0).update_table(FRAME, "y", "p")
