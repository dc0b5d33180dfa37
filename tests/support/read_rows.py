"""Read files with the readers of `tailrace score`, into plain Python values."""

import pickle
from contextlib import closing

from tailrace.core.strings import unpacked
from tailrace.scoring.readers import ReadOptions, list_inputs, open_source


def _values(column, rows):
    values = unpacked(column.values)
    for row in range(rows):
        if column.is_missing is not None and column.is_missing[row]:
            yield None
        elif column.splits is None:
            yield values[row : row + 1].tolist()[0]
        else:
            yield values[column.splits[row] : column.splits[row + 1]].reshape(column.shapes[row]).tolist()


def blocks_in(path, fields, **options):
    """Parsers and chunks go through pickle, as they do on Ray."""
    options, names = ReadOptions(**options), [name for x in fields for name in x.parts or [x.name]]
    for entry in list_inputs([str(path)], options):
        with closing(open_source(entry, options, names)) as source:
            if source.columns:
                parse = pickle.loads(pickle.dumps(source.parser(fields)))
                yield from (parse(pickle.loads(pickle.dumps(chunk))) for chunk in source.chunks(fields))


def rows_of(block):
    return list(zip(*(_values(column, block.rows) for column in block.columns), strict=True))


def read(path, fields, **options):
    """The rows by their places, and the messages of the refused ones by theirs."""
    rows, refusals = {}, {}
    for block in blocks_in(path, fields, **options):
        rows.update(zip(block.places.tolist(), rows_of(block), strict=True))
        refusals.update((place, str(error)) for place, error in block.refusals)
    return rows, refusals


def read_all(path, fields, **options):
    """Where no row is refused."""
    blocks = list(blocks_in(path, fields, **options))
    assert not [str(error) for block in blocks for _, error in block.refusals]
    return [row for block in blocks for row in rows_of(block)]
