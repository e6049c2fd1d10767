"""Cells of text as numbers and as labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastmetrics._io.columns import Name, cell_place, quoted, setting
from fastmetrics._io.csv.decoding import wrong_encoding

# In any letter case; those listed are the spellings that need no second look.
MISSING = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None", "\\N"]

_MARKS = {".": "point", ",": "comma"}
_OTHER_MARK = {".": ",", ",": "."}
_SEPARATORS = " '\u2019\u00a0\u202f\u2009"  # of thousands, beside the other mark


def _pattern(mark: str) -> str:
    grouped = (rf"[1-9]\d{{0,2}}(?:[{each}]\d{{3}})+" for each in _OTHER_MARK[mark] + _SEPARATORS)
    lakhs = [r"[1-9]\d?(?:,\d\d)+,\d{3}"] if mark == "." else []
    whole = "|".join([r"\d+", *grouped, *lakhs])
    return rf"^[-+]?(?:(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)$"


def _first(flags: Any) -> int | None:
    row: int = pc.index(flags, True).as_py()
    return None if row < 0 else row


def joined(columns: list[Any]) -> Any:
    """Arrays or chunked arrays of one type, end to end."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, columns[0].type)


def as_text(cells: Any, where: Callable[[int], str]) -> Any:
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowInvalid:
        pass
    for row, cell in enumerate(cells.to_pylist()):
        try:
            (cell or b"").decode()
        except UnicodeDecodeError:
            raise wrong_encoding(where(row)) from None
    raise wrong_encoding(where(0))


def as_labels(cells: Any, where: Callable[[int], str]) -> Any:
    """Cells as they were typed, less the spaces round them. An empty one is missing."""
    encoded = cells.combine_chunks().dictionary_encode()
    codes = encoded.indices
    text = as_text(encoded.dictionary, lambda code: where(pc.index(codes, code).as_py()))
    text = pc.utf8_trim_whitespace(text)
    return pa.DictionaryArray.from_arrays(codes, pc.if_else(pc.equal(text, ""), None, text))


class _Cell(NamedTuple):
    place: str
    text: str


class Numerals:
    """Reads the numbers of one file, and learns its decimal mark from them.

    The first number that only one mark can explain settles it. Until then, one such as 1,234
    is read as if the mark were a point, and that must turn out to be right.
    """

    def __init__(
        self, mark: str | None, delimiter: str = ",", others: "list[Numerals] | None" = None
    ) -> None:
        self.mark = mark
        self._others = [] if others is None else others  # what other files of a set have shown
        self._has_whole = False
        self._delimiter = delimiter
        self._proof: _Cell | None = None
        self._guess: _Cell | None = None
        self._doubt: _Cell | None = None  # a guess that may not stand without proof

    def read(self, columns: dict[Name, Any], where: Callable[[int], str]) -> dict[Name, Any]:
        texts = {name: _bare(as_text(cells, where)) for name, cells in columns.items()}

        def cell(name: Name, row: int) -> _Cell:
            return _Cell(cell_place(where(row), name), texts[name][row].as_py())

        if self.mark is None:
            self._learn(texts, cell)
        mark, numbers, faults = self.mark or ".", {}, []
        for name, text in texts.items():
            numbers[name] = _convert(text, mark)
            if isinstance(numbers[name], int):
                faults.append((numbers[name], name))
        if faults:
            row, name = min(faults, key=lambda fault: fault[0])
            raise self._refusal(cell(name, row), mark)
        return numbers

    def finish(self) -> None:
        # Where commas delimit, 1.234 is a fraction. With tabs and pipes it is, unless it stands
        # among whole numbers, as a thousand would.
        suspect = self._delimiter == ";" or (self._delimiter != "," and self._has_whole)
        if self.mark is None and (doubt := self._doubt or (self._guess if suspect else None)):
            raise _ambiguous(doubt, "No other number shows which")
        self._others.append(self)
        guesser = next((each for each in self._others if each._guess and not each.mark), None)
        prover = next((each for each in self._others if each._proof and each.mark == ","), None)
        self._others[:] = filter(None, (guesser, prover))
        if guesser and guesser._guess and prover and prover._proof:
            raise _ambiguous(guesser._guess, f"{prover._proof.place} has a decimal comma")

    def _learn(self, texts: dict[Name, Any], cell: Callable[[Name, int], _Cell]) -> None:
        proofs, guesses, doubts = [], [], []
        for name, text in texts.items():
            commas = pc.match_substring(text, ",")
            marked = pc.or_(pc.match_substring(text, "."), commas)
            self._has_whole |= pc.all(marked).as_py() is False
            if _first(marked) is None:
                continue
            point, comma = (_valid(_signed(text), mark) for mark in _MARKS)
            if (row := _first(pc.xor(point, comma))) is not None:
                proofs.append((row, "." if point[row].as_py() else ",", cell(name, row)))
            elif (row := _first(pc.and_(marked, point))) is not None:
                guesses.append(cell(name, row))
                if (row := _first(pc.and_(commas, point))) is not None:
                    doubts.append(cell(name, row))
        if proofs:
            _, self.mark, self._proof = min(proofs)
            if self.mark == "," and self._guess:
                raise _ambiguous(self._guess, f"Only {self._proof.place} shows a decimal comma")
        self._guess = self._guess or next(iter(guesses), None)
        self._doubt = self._doubt or next(iter(doubts), None)

    def _refusal(self, cell: _Cell, mark: str) -> ValueError:
        message, other = f"{cell.place}: {quoted(cell.text)} is not a number", _OTHER_MARK[mark]
        if isinstance(_convert(pa.array([cell.text]), other), int):
            return ValueError(f"{message}.")
        message += f" with a decimal {_MARKS[mark]}"
        if self._proof:
            message += f", which {quoted(self._proof.text)} has at {self._proof.place}"
        return ValueError(
            f"{message}. For a decimal {_MARKS[other]}, use {setting('decimal', other)}."
        )


def _ambiguous(cell: _Cell, reason: str) -> ValueError:
    return ValueError(
        f"{cell.place}: {quoted(cell.text)} may have a decimal mark or a thousands separator. "
        f"{reason}. Name the decimal mark: {setting('decimal', '.')} or {setting('decimal', ',')}."
    )


def is_number(cell: str) -> bool:
    """Whether it can be read as a number, or as a missing one."""
    return any(not isinstance(_convert(_bare(pa.array([cell])), mark), int) for mark in _MARKS)


def _bare(text: Any) -> Any:
    """Without spaces round it, and null if it stands for a missing number."""
    text = pc.utf8_trim_whitespace(text)
    missing = pc.is_in(pc.ascii_lower(text), pa.array([each.lower() for each in MISSING]))
    return pc.if_else(missing, None, text)


def _signed(text: Any) -> Any:
    """With a plain minus for a typographic one, a trailing one, or brackets."""
    text = pc.replace_substring(text, "\u2212", "-")
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        return pc.replace_substring_regex(text, r"^(?:\((.+)\)|(.+)-)$", r"-\1\2")
    return text


def _valid(text: Any, mark: str) -> Any:
    return pc.match_substring_regex(text, _pattern(mark), ignore_case=True)


def _convert(text: Any, mark: str) -> Any:
    """The numbers, or else the first row that holds none."""
    if mark == ".":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    text = _signed(text)
    if (row := _first(pc.invert(_valid(text, mark)))) is not None:
        return row
    text = pc.replace_substring_regex(text, f"[{_OTHER_MARK[mark]}{_SEPARATORS}]", "")
    return pc.replace_substring(text, mark, ".").cast(pa.float64())
