"""`GroupIndex` and `GroupNumbering`, against lists and dicts of tuples."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastmetrics._groups import equality, levels
from fastmetrics._groups.index import GroupIndex, GroupNumbering
from fastmetrics._groups.keys import Keys

COLUMNS = {
    "integers": st.integers(-3, 3),
    "wide": st.sampled_from([0, 1, 2**63, None]),
    "text": st.sampled_from(["a", "b", "", None]),
}


@st.composite
def tables(draw):
    """Draw a few lists of rows that have the same keys."""
    kinds = draw(st.lists(st.sampled_from([*COLUMNS]), min_size=1, max_size=3))
    rows = st.lists(st.tuples(*map(COLUMNS.get, kinds)), min_size=1, max_size=12)
    return draw(st.lists(rows, min_size=2, max_size=4))


def encoded(rows):
    by = {f"key {place}": list(column) for place, column in enumerate(zip(*rows, strict=True))}
    codes, index = Keys("test", by, len(rows)).encode(range(len(rows)))
    assert [rows_of(index)[code] for code in codes.per_row()] == rows
    return index


def rows_of(index):
    """Return each group's labels as a tuple, and check that the levels hold just those."""
    columns = [index.column(key) for key in range(len(index.names))]
    rows = list(zip(*columns, strict=True))
    assert [len(level) for level in index.levels] == [len(set(column)) for column in columns]
    assert len(index) == len(set(rows)) == len(rows)
    assert index.labels() == list(map(index.label, range(len(index))))
    return rows


@pytest.fixture(autouse=True, scope="module", params=[0, 256], ids=["as if many", "few"])
def few_labels(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(levels, "_FEW_LABELS", request.param)
        yield


@given(tables())
def test_union_and_numbering_follow_first_appearance(parts):
    indexes = list(map(encoded, parts))
    expected = list(dict.fromkeys(row for index in indexes for row in rows_of(index)))
    ids = [list(map(expected.index, rows_of(index))) for index in indexes]
    united, later_ids = GroupIndex.union(indexes)
    assert (rows_of(united), [part.tolist() for part in later_ids]) == (expected, ids[1:])
    numbering = GroupNumbering()
    assert [numbering.add(index).tolist() for index in indexes] == ids
    assert (len(numbering), rows_of(numbering.index())) == (len(expected), expected)


@given(tables(), st.randoms())
def test_find_take_select_and_sort(parts, random):
    index, other = map(encoded, parts[:2])
    rows = rows_of(index)
    expected = [rows.index(row) if row in rows else -1 for row in rows_of(other)]
    assert index.find(other).tolist() == index.find_labels(other.labels()).tolist() == expected

    chosen = random.sample(range(len(rows)), random.randint(1, len(rows)))
    assert rows_of(index.take(np.array(chosen))) == [rows[group] for group in chosen]

    keys = random.sample(range(len(index.names)), random.randint(1, len(index.names)))
    selected, ids = index.select(keys)
    parts_of_rows = [tuple(row[key] for key in keys) for row in rows]
    assert rows_of(selected) == list(dict.fromkeys(parts_of_rows))
    assert [rows_of(selected)[group] for group in ids] == parts_of_rows

    in_order = sorted(rows, key=lambda row: [(label is None, label) for label in row])
    assert rows_of(index.take(index.sort_order())) == in_order


def test_integer_keys_stay_integers_and_are_copied():
    shop, day = np.divmod(np.arange(1000), 10)
    for by in ({"shop": shop, "day": day}, {"row": shop * 10 + day}):
        index = Keys("test", by, 1000).encode(range(1000))[1]
        united, _ = GroupIndex.union([index.take(slice(500)), index.take(slice(400, None))])
        for level in (*index.levels, *united.levels):
            assert level.dtype == np.int64
            assert not any(np.shares_memory(level, column) for column in by.values())
    assert not np.shares_memory(GroupIndex.from_integers("day", day[:10]).integers(), day)


def test_the_look_up_is_built_once_and_not_pickled(monkeypatch):
    index = encoded([(number, "a") for number in range(1000)])
    size = len(pickle.dumps(index))
    wanted = [(str(number), "a") for number in (5, 1000)]
    assert index.find_labels(wanted).tolist() == [5, -1]
    assert len(pickle.dumps(index)) == size
    assert pickle.loads(pickle.dumps(index)).find_labels(wanted).tolist() == [5, -1]
    monkeypatch.setattr(equality, "LabelTable", None)
    assert index.find_labels([("7", "a"), ("7", "b")]).tolist() == [7, -1]
