"""`tr.compat.v1.saved_model`. Most names are also in one of its older namespaces, such as `loader`."""

from types import SimpleNamespace

import tailrace as tr
from tailrace.api.v1.signatures import (
    build_signature_def,
    build_tensor_info,
    classification_signature_def,
    get_tensor_from_tensor_info,
    is_valid_signature,
    predict_signature_def,
    regression_signature_def,
)
from tailrace.compat import fallback, saved_sessions
from tailrace.compat.saved_sessions import SavedModelBuilder, load
from tailrace.compat.saved_sessions import simple_save as simple_save
from tailrace.formats.models import contains_saved_model
from tailrace.formats.saved_model_names import CONSTANTS

Builder, load_v2 = SavedModelBuilder, tr.saved_model.load

builder = SimpleNamespace(SavedModelBuilder=SavedModelBuilder)
constants = signature_constants = tag_constants = SimpleNamespace(**CONSTANTS)
loader = SimpleNamespace(load=load, maybe_saved_model_directory=contains_saved_model)
main_op = SimpleNamespace(main_op=saved_sessions.main_op)
utils = SimpleNamespace(
    build_tensor_info=build_tensor_info, get_tensor_from_tensor_info=get_tensor_from_tensor_info
)
signature_def_utils = SimpleNamespace(
    build_signature_def=build_signature_def,
    classification_signature_def=classification_signature_def,
    is_valid_signature=is_valid_signature,
    predict_signature_def=predict_signature_def,
    regression_signature_def=regression_signature_def,
)

__getattr__, __dir__ = fallback.names(globals())
