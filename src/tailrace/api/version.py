"""`tr.version`: tailrace's own version, and those of the graphs that it reads and writes."""

from tailrace import __version__
from tailrace.graph.proto.library import GRAPH_DEF_VERSION as GRAPH_DEF_VERSION

VERSION = __version__
GRAPH_DEF_VERSION_MIN_CONSUMER = 0
GRAPH_DEF_VERSION_MIN_PRODUCER = 0
