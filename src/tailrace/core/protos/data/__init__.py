"""The messages of `tr.data`. Only importing this module parses them."""

import os
from typing import Any

from tailrace.core.protos import add_descriptors, message_class

add_descriptors(os.path.dirname(__file__))

Metadata: Any = message_class("data.Metadata")
Options: Any = message_class("data.Options")
SnapshotMetadataRecord: Any = message_class("data.SnapshotMetadataRecord")
