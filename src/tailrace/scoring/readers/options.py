"""What a user may say about the input files. Each field is a flag of `tailrace score`."""

from dataclasses import dataclass

from tailrace.core.errors import InvalidArgumentError, listing

FORMATS = ("csv", "tsv", "jsonl", "text", "tfrecord", "parquet", "npy", "npz", "images")
PIXEL_RANGES = ("0..1", "-1..1", "0..255")

_LONGEST_ROW = 1 << 30


@dataclass(frozen=True)
class ReadOptions:
    input_format: str | None = None  # One of FORMATS. By default, the file's name or its start tells.
    encoding: str | None = None  # Of text files. By default UTF-8.
    delimiter: str | None = None  # Of CSV. By default, whichever of , ; tab and | the header has.
    no_header: bool = False  # A CSV file starts with data. Its columns are then "1", "2" and so on.
    column_names: tuple[str, ...] = ()  # The names of the columns of a CSV file that has no header.
    header_line: int | None = None  # The line of a CSV file's header. By default, the names locate it.
    keep_spaces: bool = False  # Spaces around a CSV cell that is not in quotes belong to its text.
    no_quotes: bool = False  # A quotation mark in CSV is a character like any other.
    decimal: str | None = None  # The decimal mark in CSV: "." or ",".
    thousands: str | None = None  # The character that groups digits in CSV.
    na_values: tuple[str, ...] = ()  # More texts that mean "missing" in CSV, in columns of any type.
    pixel_range: str | None = None  # One of PIXEL_RANGES, for images that a model takes as floats.
    max_row_bytes: int = 64 << 20  # The longest line, record or image file.

    def __post_init__(self) -> None:
        choices = {
            "input_format": FORMATS,
            "pixel_range": PIXEL_RANGES,
            "decimal": (".", ","),
            "thousands": (",", ".", " ", "'", "_"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise _wrong(name, f"must be one of {listing(allowed)}, but is {value!r}")
        if self.decimal and self.decimal == self.thousands:
            raise _wrong("thousands", "must differ from --decimal")
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if (mark := self.delimiter) is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise _wrong("delimiter", f"must be one ASCII character, or the word tab, but is {mark!r}")
        if self.header_line is not None and (self.header_line < 1 or not self.has_header):
            raise _wrong("header_line", "counts from 1, and is only for a file that has a header")
        if not 1 <= self.max_row_bytes <= _LONGEST_ROW:
            raise _wrong("max_row_bytes", f"must be from 1 to {_LONGEST_ROW}")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise _wrong("encoding", f"must be a name such as cp1252, but is {self.encoding!r}") from None

    @property
    def has_header(self) -> bool:
        return not self.no_header and not self.column_names


def _wrong(name: str, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"--{name.replace('_', '-')} {problem}")
