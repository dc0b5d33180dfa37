"""The messages that the tasks of a cluster exchange. Only importing this module parses them."""

import os
from typing import Any

from tailrace.core.protos import add_descriptors, message_class

add_descriptors(os.path.dirname(__file__))

CloseContextRequest: Any = message_class("CloseContextRequest")
ClusterDef: Any = message_class("ClusterDef")
CoordinationRequest: Any = message_class("CoordinationRequest")
CoordinationResponse: Any = message_class("CoordinationResponse")
CreateContextRequest: Any = message_class("CreateContextRequest")
CreateContextResponse: Any = message_class("CreateContextResponse")
DeviceAttributes: Any = message_class("DeviceAttributes")
Empty: Any = message_class("Empty")
EnqueueRequest: Any = message_class("EnqueueRequest")
EnqueueResponse: Any = message_class("EnqueueResponse")
GetStatusResponse: Any = message_class("GetStatusResponse")
JobDef: Any = message_class("JobDef")
KeepAliveResponse: Any = message_class("KeepAliveResponse")
Operation: Any = message_class("Operation")
QueueItem: Any = message_class("QueueItem")
QueueResponse: Any = message_class("QueueResponse")
RecvTensorRequest: Any = message_class("RecvTensorRequest")
RecvTensorResponse: Any = message_class("RecvTensorResponse")
RemoteTensorHandle: Any = message_class("RemoteTensorHandle")
RunComponentFunctionRequest: Any = message_class("RunComponentFunctionRequest")
ServerConfig: Any = message_class("ServerConfig")
ServerDef: Any = message_class("ServerDef")
Transfer: Any = message_class("Transfer")
UpdateContextRequest: Any = message_class("UpdateContextRequest")
