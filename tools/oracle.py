"""Real TensorFlow, set up the same way for every recording and live check."""

import os

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import kernels, op_def_library, op_def_registry

op_def = op_def_registry.get

# They run on the CPU like any other op, but `tf.raw_ops` leaves them out.
tf.raw_ops.XlaDynamicSlice = gen_xla_ops.XlaDynamicSlice
tf.raw_ops.XlaDynamicUpdateSlice = gen_xla_ops.XlaDynamicUpdateSlice


def split_cpu(count):
    """Make so many logical devices, which is possible only before the first op."""
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)


def cpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label]


def _run_retired(definition, inputs, attrs):
    """A retired op runs only in a graph that predates its retirement. Each has one output and type T."""
    with tf.Graph().as_default() as graph:
        names = [tf.constant(x).op.name for x in inputs]
    graph_def = graph.as_graph_def()
    graph_def.versions.producer = definition.deprecation.version - 1
    node = graph_def.node.add(name="retired", op=definition.name, input=names)
    for attr in definition.attr:
        if (value := (attrs | {"T": inputs[0].dtype}).get(attr.name)) is not None:
            node.attr[attr.name].CopyFrom(op_def_library.value_to_attr_value(value, attr.type, attr.name))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run(["retired:0"])


def call_op(case, inputs):
    """The flat outputs of a table row's op, for tensors that stand for its inputs."""
    definition = op_def(case.op)
    kinds = {attr.name: attr.type for attr in definition.attr}
    arguments = {k: tf.as_dtype(v) if kinds[k] == "type" else v for k, v in case.attrs.items()}
    if "squeeze_dims" in arguments:
        arguments["axis"] = arguments.pop("squeeze_dims")
    inputs = list(inputs)
    for i, argument in enumerate(definition.input_arg):
        if quantized := case.quantized_type(argument.type_attr):
            inputs[i] = tf.bitcast(inputs[i], quantized)
            arguments.pop(argument.type_attr, None)
    if 0 < definition.deprecation.version <= tf.version.GRAPH_DEF_VERSION:
        return [*map(tf.constant, _run_retired(definition, case.inputs, arguments))]
    tf.random.set_seed(None)  # Drops the cached kernels, and with them the state of seeded generators.
    outputs = getattr(tf.raw_ops, case.op).__wrapped__(*inputs, **arguments)  # It takes positions.
    return [x for x in tf.nest.flatten(outputs) if x is not None]


def evaluate(case):
    """A table row's outputs."""
    outputs = call_op(case, tf.nest.map_structure(tf.constant, case.inputs))
    return [x.numpy() for x in outputs][: case.compared]


def run_case(case):
    """A table row's outputs, or the name of the error class."""
    try:
        return evaluate(case)
    except tf.errors.OpError as error:
        return type(error).__name__
