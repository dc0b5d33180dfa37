"""TensorBoard's messages. Only importing this module parses them."""

import os
from typing import Any

from tailrace.core.protos import add_descriptors, message_class

add_descriptors(os.path.dirname(__file__))

Event: Any = message_class("Event")
HistogramProto: Any = message_class("HistogramProto")
SessionLog: Any = message_class("SessionLog")
Summary: Any = message_class("Summary")
SummaryDescription: Any = message_class("SummaryDescription")
SummaryMetadata: Any = message_class("SummaryMetadata")
TaggedRunMetadata: Any = message_class("TaggedRunMetadata")
TracedGraphs: Any = message_class("TracedGraphs")
