"""Where the table is in a text file, and how it is written."""

import csv
import re
from collections import Counter
from typing import NamedTuple, TextIO

from ctxnet.cohort.reading.cells import NUMBER

MOST_COLUMNS = 2_000_000
_LONGEST_LINE = 2**27
_SEPARATORS = "\t;,| "
_LINES_SNIFFED = 50
_CHARACTERS_SNIFFED = 2**20
_CELLS_SNIFFED = 200
_COMMENTS = ("#", "!", "```", '"#', '"!')
_CORNER = re.compile(r"(?i)sample|patient|barcode|subject|gene|symbol|source|(\b|_)id\b|^$")
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
_MARKED = re.compile(r"[-+]?(\d{1,3}[., ]\d{3})?\d*[.,]\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


class Layout(NamedTuple):
    """How a table is written.

    Attributes:
        decimal: the decimal mark, or "" if the first rows show none.
        first_rows, first_cells: the text after the header that had to be read to find all this, and its cells.
    """

    separator: str
    decimal: str
    names: list[str]
    first_rows: str
    first_cells: list[list[str]]

    def sample_of(self, position: int) -> list[str]:
        """The first cells of a column."""
        return [row[position] for row in self.first_cells if len(row) == len(self.names)]


def split_cells(line: str, separator: str) -> list[str]:
    """The cells of one line, without stray spaces."""
    cells = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if '"' in line
        else line.split(separator)
    )
    return [cell.strip() for cell in cells]


def is_note(line: str) -> bool:
    """Whether a line is a comment, or holds only separators and spaces."""
    return line.startswith(_COMMENTS) or not line.strip(_SEPARATORS + '"\n')


def _head(stream: TextIO, name: str) -> list[str]:
    lines: list[str] = []
    count = size = 0
    while count < _LINES_SNIFFED and (count < 8 or size < _CHARACTERS_SNIFFED):
        if not (line := stream.readline(_LONGEST_LINE)):
            break
        if len(line) == _LONGEST_LINE or max(map(line.count, "\t;,")) >= MOST_COLUMNS:
            raise ValueError(f"{name} has a line of over {MOST_COLUMNS:,} columns or 128 MB, which is the limit.")
        lines.append(line)
        count, size = count + (not is_note(line)), size + len(line)
    return lines


def _separator(rows: list[str], name: str) -> tuple[str, int]:
    """The character on whose count most lines agree, and the usual number of cells."""
    bare = [_QUOTED.sub("", row) for row in rows]
    votes: dict[tuple[str, int], int] = {}
    for separator in _SEPARATORS:
        counts = Counter(row.count(separator) for row in bare)
        count, agreeing = max(counts.items(), key=lambda pair: pair[::-1], default=(0, 0))
        # R's header is one cell short. Commas and spaces also occur inside cells, so ties go to the others.
        if count and not (separator == " " and votes):
            votes[separator, count + 1] = agreeing + min(counts[count - 1], 1)
    if not votes:
        raise ValueError(f"{name} is not a table: it needs columns between commas, tabs or semicolons.")
    return max(votes, key=votes.__getitem__)


def _decimal(rows: list[list[str]], separator: str, name: str) -> str:
    """The mark that most numbers show beyond doubt. "1,234" and "1.234" could each be either."""
    numbers = [cell for row in rows for cell in row[1:_CELLS_SNIFFED] if _MARKED.fullmatch(cell)]
    votes = Counter(re.sub("[^.,]", "", cell)[-1] for cell in numbers if not _THOUSANDS.fullmatch(cell))
    if votes:
        return votes.most_common(1)[0][0]
    commas = [cell for cell in numbers if "," in cell]
    if commas and (separator != ";" or len(commas) < len(numbers)):
        raise ValueError(
            f"In {name}, {commas[0]!r} could have a decimal comma or a thousands separator. "
            "Save the numbers without separators and with decimal points."
        )
    return "," if commas else ""


def _holds_values(header: list[str], later: list[list[str]]) -> bool:
    """Whole numbers can name genes, so they count only if they repeat, or recur in a narrow table's columns."""
    named = [cell for cell in header[1:_CELLS_SNIFFED] if cell]
    recurs = any(cell and cell in row[k : k + 1] for row in later for k, cell in enumerate(header[:5]) if k)
    return (
        any(map(_DECIMAL.fullmatch, named))
        or (len(set(named)) < len(named) and all(map(str.isdigit, named)))
        or (recurs and len(header) == len(later[0]) <= 5 and not _CORNER.search(header[0]))
    )


def _is_better_header(comment: list[str], row: list[str]) -> bool:
    def merit(cells: list[str]) -> tuple[bool, ...]:
        numbers = [cell for cell in cells[1:_CELLS_SNIFFED] if re.fullmatch(NUMBER, cell.replace(",", "."))]
        return not any(map(_DECIMAL.fullmatch, numbers)), not numbers, bool(_CORNER.search(cells[0]))

    return merit(comment) > merit(row)


def find_layout(stream: TextIO, name: str) -> Layout:
    """Read past any titles and comments, and the header."""
    lines = _head(stream, name)
    numbers = [number for number, line in enumerate(lines) if not is_note(line)]
    separator, width = _separator([lines[number] for number in numbers], name)
    rows = {number: split_cells(lines[number], separator) for number in numbers}
    used = max(sum(map(bool, row[1:])) for row in rows.values())

    def could_be_header(row: list[str]) -> bool:
        """A title that a spreadsheet has padded fills at most one cell beside the first."""
        return len(row) >= width - 1 and sum(map(bool, row[len(row) >= width :])) >= min(used, max(2, used // 2))

    at = next((number for number, row in rows.items() if could_be_header(row)), numbers[0])
    header, above = rows[at], split_cells(lines[at - 1].lstrip("# "), separator)
    if at and len(above) == width and all(above[1:]) and _is_better_header(above, header):
        at, header = at - 1, above  # behind a #, as NumPy and QIIME write it
    later = [row for number, row in rows.items() if number > at]
    if not later:
        raise ValueError(f"{name} has no rows of data.")
    if _holds_values(header, later):
        raise ValueError(f"{name} has no header: line {at + 1} holds values. Add a row that names the columns.")
    names = [""] * (width - len(header)) + header[:width] + [cell for cell in header[width:] if cell]
    return Layout(separator, _decimal(later, separator, name), names, "".join(lines[at + 1 :]), later)
