"""JSON Lines: an object for each row. pyarrow parses blocks of whole lines.

It is told the types of the named fields, so that the others may hold anything. The first lines
show what those types are.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastmetrics import _threads as threads
from fastmetrics._io.arrow import read_batches
from fastmetrics._io.columns import TableBatch, Wanted, locate, quoted
from fastmetrics._io.csv import cells
from fastmetrics._io.csv.bytestream import ByteStream
from fastmetrics._io.csv.decoding import wrong_encoding
from fastmetrics._io.csv.header import MOST_LINE_BYTES

_BLOCK_BYTES, _WAVE_BLOCKS, _SAMPLED_LINES = 2**21, 16, 1000
_EXACT_IN_FLOAT = 2**53
_ADVICE = (
    'JSON Lines has an object on each line, as pandas writes with orient="records", lines=True'
)
# Python writes these, and not every pyarrow reads them. Text is matched so as to be passed over.
_STRICT = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}
_NOT_JSON = re.compile(rb'"(?:[^"\\\n]|\\.)*"|' + b"|".join(_STRICT))


def begins(start: bytes) -> bool:
    """Other JSON does too, and is then refused as that."""
    return bool(re.match(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:', start))


def _blocks(stream: ByteStream, name: str) -> Iterator[tuple[int, bytes]]:
    """Each with the number of its first line."""
    line, rest = 1, b""
    while piece := stream.read(_BLOCK_BYTES):
        if b"\n" not in piece:  # lines may end in a carriage return alone
            piece = piece.replace(b"\r", b"\n")
        block, end, rest = (rest + piece).rpartition(b"\n")
        if len(rest) > MOST_LINE_BYTES:
            raise ValueError(f"{name} has a line of over 16 MiB. {_ADVICE}.")
        if block.strip():
            yield line, block
        line += block.count(b"\n") + len(end)
    if rest.strip():
        yield line, rest


def _objects(name: str, first: int, block: bytes) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(block.split(b"\n"), first):
        if b"\0" in line:  # as in UTF-16 with no byte order mark
            raise wrong_encoding(f"{name}, line {number}")
        if line.strip():
            try:
                found = json.loads(line.decode(), parse_constant=lambda _: None)
                fault = "it is not an object"
            except UnicodeDecodeError:
                raise wrong_encoding(f"{name}, line {number}") from None
            except (ValueError, RecursionError) as error:
                found, fault = None, getattr(error, "msg", str(error))
            if not isinstance(found, dict):
                raise ValueError(f"{name}, line {number}: {fault}. Is it cut off? {_ADVICE}.")
            yield f"{name}, line {number}", found


def _place(name: str, first: int, block: bytes, row: int) -> str:
    return next(itertools.islice(_objects(name, first, block), row, None))[0]


def _type_of(values: list[Any], is_number: bool) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pa.bool_()
    if list in kinds:
        return pa.list_(pa.float64())
    if kinds == {str} or not (kinds or is_number):
        return pa.string()
    if is_number:
        return pa.float64()
    largest = max((abs(each) for each in values if type(each) is int), default=0)
    if kinds == {int} and largest < 2**63:
        return pa.int64()
    return pa.float64() if largest < _EXACT_IN_FLOAT else pa.decimal128(38, 18)


def _check_labels(name: str, labels: list[str], first: int, block: bytes, table: Any) -> None:
    """Refuse labels that are not UTF-8, and whole numbers that a column of floats would round."""
    for key in labels:
        if table[key].type == pa.string():  # not every pyarrow checks it
            cells.as_text(table[key].cast(pa.binary()), lambda row: _place(name, first, block, row))
    floats = [key for key in labels if table[key].type == pa.float64()]
    large = [key for key in floats if (pc.max(pc.abs(table[key])).as_py() or 0) >= _EXACT_IN_FLOAT]
    for where, found in _objects(name, first, block) if large else ():
        for key in large:
            if type(label := found.get(key)) is int and float(label) != label:
                raise ValueError(
                    f"{where}: the label {label} of {key!r} is too large to be told from its "
                    "neighbours, among the fractions that the first lines have. Write them as text."
                )


def _parsed(name: str, schema: Any, first: int, block: bytes) -> Any:
    from pyarrow import json as parser

    how = parser.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")

    def parse(text: bytes) -> Any:
        return parser.read_json(pa.py_buffer(text), parser.ReadOptions(False, len(text) + 1), how)

    with contextlib.suppress(pa.ArrowInvalid):
        return parse(block)
    block = _NOT_JSON.sub(lambda found: _STRICT.get(found[0], found[0]), block)
    try:
        return parse(block)
    except pa.ArrowInvalid as error:
        reason = str(error)
    for where, found in _objects(name, first, block):  # to find the line
        for field in schema:
            try:
                parse(json.dumps({field.name: found.get(field.name)}).encode())
            except pa.ArrowInvalid:
                raise ValueError(
                    f"{where}: {field.name!r} is {quoted(found[field.name])}, where {field.type} "
                    f"is expected. {_ADVICE}, with one type for each field."
                ) from None
    raise ValueError(f"{name} cannot be read as JSON Lines, from line {first}: {reason}")


def read(
    stream: ByteStream, name: str, wanted: Wanted, mark: str | None, elsewhere: Collection[str]
) -> Iterator[TableBatch]:
    blocks = _blocks(stream, name)
    if not (first := list(itertools.islice(blocks, 2))):  # a last line may come on its own
        return iter(())
    objects = (found for each in first for _, found in _objects(name, *each))
    rows = list(itertools.islice(objects, _SAMPLED_LINES))
    keys = list(dict.fromkeys(itertools.chain(*rows)))
    found = locate(wanted.names, keys, name, elsewhere)
    chosen, numbers = found.chosen, {found.get(each) for each in wanted.numbers}
    schema = pa.schema(
        (keys[k], _type_of([row.get(keys[k]) for row in rows], k in numbers)) for k in chosen
    )
    if not rows[1:] and all(isinstance(rows[0][key], list | dict) for key in schema.names):
        raise ValueError(f"{name} is one object, which may hold whole columns. {_ADVICE}.")

    labels = [keys[found[each]] for each in wanted.labels if each in found]

    def parsed(line: int, block: bytes) -> Any:
        table = _parsed(name, schema, line, block)
        _check_labels(name, labels, line, block, table)
        return table

    def batches() -> Iterator[Any]:
        every = itertools.chain(first, blocks)
        while wave := threads.in_order(
            partial(parsed, *each) for each in itertools.islice(every, _WAVE_BLOCKS)
        ):
            yield from (batch for table in wave for batch in table.to_batches())

    return read_batches(batches(), found.among_chosen(), wanted, mark, name)
