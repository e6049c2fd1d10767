"""The examples in the docs that are not doctests, and the files that they read."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import fastmetrics as fm

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
]
SCORES = pa.table({"store": list("aabb"), "y": [3.0, 8, 5, 6], "p": [4.0, 1, 5, 7]})


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def write_scores(folder):
    folder.mkdir()
    pq.write_table(SCORES[:3], folder / "0.parquet")
    pq.write_table(SCORES[3:], folder / "1.parquet")


def scores_by_store():
    return fm.evaluate_table(SCORES, "y", "p", by="store")
