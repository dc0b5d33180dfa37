"""What a user may say about the input files. Each field is a flag of `tailrace score`."""

from dataclasses import dataclass

FORMATS = ("csv", "tsv", "jsonl", "text", "tfrecord", "parquet", "npy", "npz", "images")
PIXEL_RANGES = ("0..1", "-1..1", "0..255")


@dataclass(frozen=True)
class ReadOptions:
    input_format: str | None = None  # One of FORMATS. By default, the file's name or its start tells.
    encoding: str | None = None  # Of text files. By default UTF-8.
    delimiter: str | None = None  # Of CSV. By default, whichever of , ; tab and | the header has.
    no_header: bool = False  # A CSV file starts with data. Its columns are then "1", "2" and so on.
    column_names: tuple[str, ...] = ()  # The names of the columns of a CSV file that has no header.
    no_quotes: bool = False  # A quotation mark in CSV is a character like any other.
    decimal: str | None = None  # The decimal mark in CSV: "." or ",".
    thousands: str | None = None  # The character that groups digits in CSV.
    na_values: tuple[str, ...] = ()  # More texts that mean "missing" in CSV, in columns of any type.
    pixel_range: str | None = None  # One of PIXEL_RANGES, for images that a model takes as floats.
    max_row_bytes: int = 64 << 20  # The longest line, record or image file.
