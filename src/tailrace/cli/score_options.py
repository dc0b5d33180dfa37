"""The options of `tailrace score`, besides those that choose a model and a signature."""

import argparse
from typing import Any

from tailrace.cli.option_types import add_precision, positive, size

SUMMARY = "run a model on every row of some files, and save its outputs"
EXAMPLES = [
    "my_model rows.csv --output scores.csv",
    "my_model 'logs/*.jsonl.gz' --key user_id --output scores.parquet",
    "my_model table.csv --columns x=f0:f12 --skip-bad-rows --output -",
    "my_model photos/ --select probabilities --output labels.jsonl",
]
MORE = """\
columns:
  Each input of the model takes the column of its name, and so does each feature of a model that
  takes tf.Examples. A model's only input, of n numbers, takes the file's n numeric columns.
  --columns x=age         another column
  --columns x=a,b,c       several, in this order
  --columns x=f0:f12      all from f0 to f12
  --constant scale=0.5    one value for every row, written as for `tailrace run --input`
  --fill city=unknown     the value for rows that have none; without a name, as in --fill nan,
                          for every input of numbers that can hold it
"""


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="INPUT", help="a file, folder, pattern or URL, or - for standard input")
    add("-o", "--output", required=True, metavar="FILE", help="a file or URL, or - for standard output")
    add("-c", "--columns", action="append", default=[], metavar="NAME=COLUMNS", help="see below")
    add("--constant", action="append", default=[], metavar="NAME=VALUE", help="see below")
    add("--fill", action="append", default=[], metavar="[NAME=]VALUE", help="see below")
    add_precision(parser)
    keys = parser.add_mutually_exclusive_group()
    keys.add_argument(
        "-k",
        "--key",
        action="append",
        metavar="COLUMNS",
        help="copy these columns to the output (default: those that the model does not use)",
    )
    keys.add_argument("--no-keys", action="store_const", const=[], dest="key", help="copy no columns")
    add("--select", action="append", metavar="A,B", help="compute only these outputs, in this order")
    add(
        "--batch-size",
        type=positive,
        metavar="N",
        help="the most rows in a call (default: by the model's size)",
    )
    add("--no-batch-axis", action="store_true", help="each row holds a whole input, with all its axes")
    add("--skip-bad-rows", action="store_true", help="list bad rows and leave them out, rather than stop")
    add(
        "--output-format",
        metavar="NAME",
        help="csv, tsv, jsonl, parquet, npy, npz or tfrecord, perhaps with .gz (default: by FILE's ending)",
    )
    add("--ray", nargs="?", const="", metavar="ADDRESS", help="run on Ray Data, here or on this cluster")
    _add_reading(parser.add_argument_group("reading the input"))


def _add_reading(group: "argparse._ArgumentGroup") -> None:
    """One for each field of `ReadOptions`."""

    def add(option: str, meaning: str, **more: Any) -> None:
        group.add_argument(option, help=meaning, default=argparse.SUPPRESS, **more)

    def names(text: str) -> tuple[str, ...]:
        return tuple(text.split(","))

    formats = "csv, tsv, jsonl, text, tfrecord, parquet, npy, npz or images"
    add("--input-format", f"{formats} (default: by each file's name or start)", metavar="NAME")
    add("--encoding", "of text files (default: UTF-8)", metavar="NAME")
    add("--delimiter", "of CSV (default: whichever of , ; tab and | the header has)", metavar="CHARACTER")
    add("--no-header", "a CSV file starts with data, and its columns are 1, 2 and so on", action="store_true")
    add("--column-names", "the columns of a CSV file that has no header", metavar="A,B", type=names)
    add(
        "--header-line",
        "the line of a CSV file that has its header, after any titles",
        metavar="N",
        type=positive,
    )
    add("--keep-spaces", "keep the spaces around unquoted text in CSV", action="store_true")
    add("--no-quotes", "a quotation mark in CSV is a character like any other", action="store_true")
    add("--decimal", "the decimal mark in CSV", choices=[".", ","], metavar="MARK")
    add("--thousands", "the character that groups digits in CSV", metavar="MARK")
    add("--na-values", "more texts that mean a missing value in CSV", metavar="A,B", type=names)
    add("--pixel-range", "0..1, -1..1 or 0..255, for a model that takes images as floats", metavar="RANGE")
    add("--max-row-bytes", "the longest line, record or image (default: 64M)", metavar="SIZE", type=size)
