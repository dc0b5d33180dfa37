"""The paths under `tensorflow` that mean something other than the same path under `tailrace`.

A private path needs no entry if TensorFlow has a public name for the same object.
"""

_VERSION = "2.22.1"
_INTERNAL = "tailrace.compat.internal"
_SPECS = "tailrace.api.values.type_spec"
_STRATEGY = "tailrace.api.distribute.strategy"

CONSTANTS = {
    "__version__": _VERSION,
    "__git_version__": "tailrace",
    "version.VERSION": _VERSION,
    "version.GIT_VERSION": "tailrace",
}

# Other paths under `tensorflow`, for a name and all that is below it.
SAME_AS = {
    "compat.v2": "",
    "compat.v1.compat": "compat",
    "compat.v1.keras": "keras",
    "compat.v1.version": "version",
    "compat.v1.__internal__": "__internal__",
    "compat.v1.__version__": "__version__",
    "compat.v1.VERSION": "__version__",
    "initializers": "keras.initializers",
    "losses": "keras.losses",
    "metrics": "keras.metrics",
    "optimizers": "keras.optimizers",
    "__internal__.EagerTensor": "python.framework.ops.EagerTensor",
    "python.data.AUTOTUNE": "data.AUTOTUNE",
    "python.data.Dataset": "compat.v1.data.Dataset",
    "python.data.ops.dataset_ops.AUTOTUNE": "data.AUTOTUNE",
    "python.eager.function.ConcreteFunction": "types.experimental.ConcreteFunction",
    "python.framework.composite_tensor.CompositeTensor": "__internal__.CompositeTensor",
    "python.framework.dtypes": "dtypes",
    "python.framework.errors": "errors",
    "python.framework.errors_impl": "errors",
    "python.framework.func_graph.FuncGraph": "__internal__.FuncGraph",
    "python.framework.ops.convert_to_tensor": "compat.v1.convert_to_tensor",
    "python.framework.ops.name_scope": "compat.v1.name_scope",
    "python.framework.ops.Tensor": "Tensor",
    "python.framework.smart_cond": "__internal__.smart_cond",
    "python.lib.io.file_io.FileIO": "io.gfile.GFile",
    "python.ops.numpy_ops.np_config.enable_numpy_behavior": (
        "experimental.numpy.experimental_enable_numpy_behavior"
    ),
    "python.ops.resource_variable_ops.BaseResourceVariable": "Variable",
    "python.ops.resource_variable_ops.ResourceVariable": "Variable",
    "python.platform.flags": "compat.v1.flags",
    "python.platform.tf_logging.DEBUG": "compat.v1.logging.DEBUG",
    "python.platform.tf_logging.ERROR": "compat.v1.logging.ERROR",
    "python.platform.tf_logging.FATAL": "compat.v1.logging.FATAL",
    "python.platform.tf_logging.INFO": "compat.v1.logging.INFO",
    "python.platform.tf_logging.WARN": "compat.v1.logging.WARN",
    "python.saved_model.constants": "compat.v1.saved_model.constants",
    "python.saved_model.signature_constants": "compat.v1.saved_model.signature_constants",
    "python.saved_model.tag_constants": "compat.v1.saved_model.tag_constants",
    "python.trackable.autotrackable.AutoTrackable": "__internal__.tracking.AutoTrackable",
    "python.trackable.base.Trackable": "__internal__.tracking.Trackable",
    "python.types.core.Tensor": "__internal__.types.Tensor",
    "python.types.core.TensorLike": "types.experimental.TensorLike",
    "python.types.distribute.DistributedDataset": "distribute.DistributedDataset",
}

# Objects, as "module:attribute".
ALIASES = {
    "keras": "keras._tf_keras.keras",
    "__internal__.CompositeTensor": "tailrace.core.nest:Composite",
    "__internal__.FuncGraph": "tailrace.graph.build.tracing:Trace",
    "__internal__.autograph.control_status_ctx": "tailrace.api.autograph.status:control_status_ctx",
    "__internal__.autograph.tf_convert": "tailrace.api.autograph.conversion:tf_convert",
    "__internal__.distribute.interim.maybe_merge_call": f"{_STRATEGY}:maybe_merge_call",
    "__internal__.distribute.strategy_supports_no_merge_call": f"{_STRATEGY}:strategy_supports_no_merge_call",
    "__internal__.smart_cond.smart_cond": f"{_INTERNAL}:smart_cond",
    "__internal__.tracking.AutoTrackable": "tailrace.api.state.trackable:AutoTrackable",
    "__internal__.tracking.Trackable": "tailrace.api.state.trackable:Trackable",
    "__internal__.tracking.no_automatic_dependency_tracking": "tailrace.api.state.trackable:without_tracking",
    "__internal__.types.Tensor": "tailrace.core.tensor:TensorLike",
    "compiler.tf2xla.python.xla.dynamic_update_slice": f"{_INTERNAL}:dynamic_update_slice",
    "core.framework.summary_pb2": "tailrace.core.protos.events",
    "core.util.event_pb2": "tailrace.core.protos.events",
    "python.client.device_lib.list_local_devices": f"{_INTERNAL}:list_local_devices",
    "python.data.experimental.ops.distribute.compute_batch_size": (
        "tailrace.api.distribute.datasets:compute_batch_size"
    ),
    "python.eager.context._reset_context": "tailrace.public.config.devices:forget_logical_devices",
    "python.eager.context.async_wait": f"{_INTERNAL}:async_wait",
    "python.eager.context.context": f"{_INTERNAL}:EagerContext",
    "python.eager.context.global_seed": "tailrace.api.random.seeds:global_seed",
    "python.eager.def_function.Function": "tailrace.api.functions.function:Function",
    "python.framework.config.disable_op_determinism": f"{_INTERNAL}:disable_op_determinism",
    "python.framework.config.is_op_determinism_enabled": f"{_INTERNAL}:is_op_determinism_enabled",
    "python.framework.convert_to_constants.convert_variables_to_constants_v2": (
        "tailrace.saving.save.freezing:convert_variables_to_constants_v2"
    ),
    "python.framework.ops.EagerTensor": f"{_INTERNAL}:EagerTensor",
    "python.framework.ops.SymbolicTensor": "tailrace.graph.build.symbolic:SymbolicTensor",
    "python.framework.tensor_shape.as_shape": f"{_INTERNAL}:as_shape",
    "python.framework.tensor_shape.unknown_shape": f"{_INTERNAL}:unknown_shape",
    "python.framework.type_spec_registry.get_name": f"{_SPECS}:registered_name",
    "python.framework.type_spec_registry.lookup": f"{_SPECS}:registered_as",
    "python.framework.type_spec_registry.register": f"{_SPECS}:register",
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": "tailrace.compat.csr_matrices",
    "python.platform.build_info.build_info": f"{_INTERNAL}:build_info",
    "python.trackable.data_structures.ListWrapper": f"{_INTERNAL}:ListWrapper",
    "python.trackable.data_structures._DictWrapper": f"{_INTERNAL}:DictWrapper",
    "python.training.moving_averages.assign_moving_average": (
        "tailrace.api.training.moving_average:assign_moving_average"
    ),
    "python.util.deprecation.silence": "contextlib:nullcontext",  # Nothing here warns of deprecation.
}

# Libraries import these as they start, and use them only for what tailrace leaves out.
EMPTY_MODULES = ("experimental.dtensor", "python.client.timeline")

_KERAS_2 = "It belongs to Keras 2; use Keras 3."
OUT_OF_SCOPE = {
    "feature_column": "Use Keras's preprocessing layers, or keras.utils.FeatureSpace.",
    "layers": _KERAS_2,
    "lite": "Convert and run TFLite models with LiteRT.",
    "nn.rnn_cell": _KERAS_2,
    "tpu": "It does not run on TPUs.",
}
