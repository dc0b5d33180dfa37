"""TF Serving's messages. Only importing this module parses them."""

import os
from typing import Any

from tailrace.core.protos import add_descriptors, message_class

add_descriptors(os.path.dirname(__file__))

PredictionLog: Any = message_class("serving.PredictionLog")
