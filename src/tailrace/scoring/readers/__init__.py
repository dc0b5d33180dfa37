"""Read files of rows into typed blocks, in bounded memory.

    for entry in list_inputs(["data/*.csv"], options):
        with closing(open_source(entry, options, expected=["age", "city"])) as source:
            for block in source.blocks([Field("age", float32), Field("id")]):
                ...

Reading has two steps, so that the costly one can run on other threads or machines: `Source.chunks` cuts a
file into runs of whole rows, and `Source.parser` turns each into a `Block`. A bad row becomes one of its
block's refusals. A fault of the file as a whole is raised.
"""

from tailrace.scoring.readers.inputs import Input as Input
from tailrace.scoring.readers.inputs import list_inputs as list_inputs
from tailrace.scoring.readers.opening import open_source as open_source
from tailrace.scoring.readers.options import ReadOptions as ReadOptions
from tailrace.scoring.readers.source import Chunk as Chunk
from tailrace.scoring.readers.source import Source as Source
