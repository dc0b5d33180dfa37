"""TF Serving's messages. Only importing this module parses them."""

import os
from typing import Any

from tailrace.core.protos import add_descriptors, message_class

add_descriptors(os.path.dirname(__file__))

BatchingParameters: Any = message_class("serving.BatchingParameters")
ClassificationRequest: Any = message_class("serving.ClassificationRequest")
ClassificationResponse: Any = message_class("serving.ClassificationResponse")
GetModelMetadataRequest: Any = message_class("serving.GetModelMetadataRequest")
GetModelMetadataResponse: Any = message_class("serving.GetModelMetadataResponse")
GetModelStatusRequest: Any = message_class("serving.GetModelStatusRequest")
GetModelStatusResponse: Any = message_class("serving.GetModelStatusResponse")
ModelConfig: Any = message_class("serving.ModelConfig")
ModelServerConfig: Any = message_class("serving.ModelServerConfig")
ModelSpec: Any = message_class("serving.ModelSpec")
ModelVersionStatus: Any = message_class("serving.ModelVersionStatus")
MonitoringConfig: Any = message_class("serving.MonitoringConfig")
MultiInferenceRequest: Any = message_class("serving.MultiInferenceRequest")
MultiInferenceResponse: Any = message_class("serving.MultiInferenceResponse")
PredictionLog: Any = message_class("serving.PredictionLog")
PredictRequest: Any = message_class("serving.PredictRequest")
PredictResponse: Any = message_class("serving.PredictResponse")
RegressionRequest: Any = message_class("serving.RegressionRequest")
RegressionResponse: Any = message_class("serving.RegressionResponse")
ReloadConfigRequest: Any = message_class("serving.ReloadConfigRequest")
ReloadConfigResponse: Any = message_class("serving.ReloadConfigResponse")
SignatureDefMap: Any = message_class("serving.SignatureDefMap")
SSLConfig: Any = message_class("serving.SSLConfig")
