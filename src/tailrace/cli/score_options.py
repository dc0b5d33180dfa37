"""The options of `tailrace score`, besides those that choose a model and a signature."""

import argparse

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
"""


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="INPUT", help="a file, folder, pattern or URL, or - for standard input")
    add("-o", "--output", required=True, metavar="FILE", help="a file or URL, or - for standard output")
    add("-c", "--columns", action="append", default=[], metavar="NAME=COLUMNS", help="see below")
    add("--constant", action="append", default=[], dest="input", metavar="NAME=VALUE", help="see below")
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
    add("--batch-size", type=_positive, metavar="N", help="rows in each call (default: chosen by their cost)")
    add("--skip-bad-rows", action="store_true", help="list bad rows and leave them out, rather than stop")
    add(
        "--output-format",
        metavar="NAME",
        help="csv, tsv, jsonl, parquet, npy, npz or tfrecord, perhaps with .gz (default: by FILE's ending)",
    )
    add("--ray", nargs="?", const="", metavar="ADDRESS", help="run on Ray Data, here or on this cluster")
