"""`tr.compat.v1`: TF1's way of building a graph and running it in a session.

Each module here is the namespace of its name. A name that is not defined is that of `tailrace`, with TF1's
parameters.
"""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.functions.wrapped_function import wrap_function
from tailrace.api.v1 import initializers as _initializers
from tailrace.api.v1.behavior import (
    control_flow_v2_enabled,
    disable_control_flow_v2,
    disable_resource_variables,
    disable_tensor_equality,
    disable_v2_behavior,
    disable_v2_tensorshape,
    enable_control_flow_v2,
    enable_resource_variables,
    enable_tensor_equality,
    enable_v2_behavior,
    enable_v2_tensorshape,
    resource_variables_enabled,
)
from tailrace.api.v1.constants import constant
from tailrace.api.v1.default_graph import (
    disable_eager_execution,
    enable_eager_execution,
    executing_eagerly_outside_functions,
    get_default_graph,
    reset_default_graph,
)
from tailrace.api.v1.graph_collections import (
    add_to_collection,
    add_to_collections,
    get_collection,
    get_collection_ref,
    global_variables,
    local_variables,
    model_variables,
    moving_average_variables,
    trainable_variables,
)
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.session import InteractiveSession, Session, get_default_session
from tailrace.api.v1.session_values import SparseTensorValue
from tailrace.api.v1.template import make_template
from tailrace.api.v1.variable_scopes import (
    AUTO_REUSE,
    VariableScope,
    get_local_variable,
    get_variable,
    get_variable_scope,
    no_regularizer,
    variable_scope,
)
from tailrace.api.v1.variables import (
    Variable,
    assign,
    assign_add,
    assign_sub,
    global_variables_initializer,
    is_variable_initialized,
    local_variables_initializer,
    report_uninitialized_variables,
    scatter_add,
    scatter_div,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_nd_add,
    scatter_nd_sub,
    scatter_nd_update,
    scatter_sub,
    scatter_update,
    tables_initializer,
    variables_initializer,
)
from tailrace.api.version import (
    GRAPH_DEF_VERSION,
    GRAPH_DEF_VERSION_MIN_CONSUMER,
    GRAPH_DEF_VERSION_MIN_PRODUCER,
    VERSION,
)
from tailrace.compat import fallback as _fallback
from tailrace.compat.control_flow import case, cond, while_loop
from tailrace.compat.placeholders import placeholder, placeholder_with_default, sparse_placeholder
from tailrace.compat.retired_functions import (
    Print,
    arg_max,
    arg_min,
    batch_gather,
    batch_to_space,
    batch_to_space_nd,
    clip_by_average_norm,
    convert_to_tensor_or_indexed_slices,
    convert_to_tensor_or_sparse_tensor,
    depth_to_space,
    div,
    extract_image_patches,
    floor_div,
    get_seed,
    multinomial,
    py_func,
    setdiff1d,
    space_to_batch,
    space_to_depth,
    sparse_to_dense,
    string_split,
    substr,
    to_bfloat16,
    to_complex64,
    to_complex128,
    to_double,
    to_float,
    to_int32,
    to_int64,
    where,
)
from tailrace.compat.scopes import colocate_with, device, name_scope
from tailrace.core.dimension import Dimension, dimension_value
from tailrace.core.errors import OpError
from tailrace.core.protos import (
    AttrValue,
    ConfigProto,
    GPUOptions,
    GraphDef,
    MetaGraphDef,
    NameAttrList,
    NodeDef,
    RunOptions,
    TensorInfo,
)
from tailrace.core.protos import message_class as _message_class
from tailrace.core.protos.events import Event, HistogramProto, SessionLog, Summary, SummaryMetadata
from tailrace.core.shapes import dimension_at_index

GraphOptions, OptimizerOptions, RunMetadata = map(
    _message_class, ("GraphOptions", "OptimizerOptions", "RunMetadata")
)

all_variables, initialize_all_tables = global_variables, tables_initializer
initialize_all_variables, initialize_local_variables = (
    global_variables_initializer,
    local_variables_initializer,
)
initialize_variables = variables_initializer

constant_initializer = _initializers.Constant
glorot_normal_initializer = _initializers.GlorotNormal
glorot_uniform_initializer = _initializers.GlorotUniform
ones_initializer = _initializers.Ones
orthogonal_initializer = _initializers.Orthogonal
random_normal_initializer = _initializers.RandomNormal
random_uniform_initializer = _initializers.RandomUniform
truncated_normal_initializer = _initializers.TruncatedNormal
uniform_unit_scaling_initializer = _initializers.UniformUnitScaling
variance_scaling_initializer = _initializers.VarianceScaling
zeros_initializer = _initializers.Zeros

__getattr__, __dir__ = _fallback.names(globals())
