"""Run the tests' programs, which take either library as `tf`, with TensorFlow."""

import ctypes
import tempfile
from functools import partial
from pathlib import Path

from google.protobuf import text_format

from tests.api import user_programs
from tests.autodiff import programs as autodiff
from tests.devices import parallel_programs
from tests.devices import programs as devices
from tests.distribute import programs as distribute
from tests.plugins import programs as plugins
from tests.support import everyday, gfile_programs, graph_programs, table_scripts
from tests.support.recordings import plain, typed, write_recording
from tools.oracle import op_def, split_cpu, tf


def record_lookup():
    with tempfile.TemporaryDirectory() as folder:
        outcomes = {name: table_scripts.run_script(name, tf, Path(folder)) for name in table_scripts.SCRIPTS}
    write_recording(table_scripts.RECORDING, outcomes)


def record_everyday(*tables):
    def outcome(program, mode):
        try:
            return [everyday.encode(x) for x in everyday.outcome(tf, program, mode)]
        except Exception as error:
            print(f"{type(error).__name__}: {program}")  # So that a mistake in a program is noticed.
            return type(error).__name__

    outcomes = {}
    # NumPy's behaviour cannot be turned off again, so its table comes last.
    for table, program in sorted(everyday.programs(), key=lambda row: row[0] == "numpy_behavior"):
        if table in tables or not tables:
            differs_traced = table.startswith("random") and everyday.note(program) != "eager"
            modes = ("eager", "traced") if differs_traced else ("eager",)
            outcomes.setdefault(table, {})[program] = {mode: outcome(program, mode) for mode in modes}
    for table, found in outcomes.items():
        write_recording(everyday.recording(table), found)


def record_user_programs(*modules):
    def outcome(name, mode):
        return [everyday.encode(x) for x in user_programs.outcome(tf, name, mode)]

    for module in modules or user_programs.MODULES:
        names = user_programs.programs_of(module)
        outcomes = {name: {mode: outcome(name, mode) for mode in user_programs.MODES} for name in names}
        write_recording(user_programs.recording(module), outcomes)


def record_keras():
    from tests.keras import programs

    def outcome(name):
        with tempfile.TemporaryDirectory() as folder:
            return [everyday.encode(x) for x in programs.outcome(name, folder)]

    split_cpu(2)
    write_recording(programs.RECORDING, {name: outcome(name) for name in programs.PROGRAMS})


def record_autodiff():
    outcomes = {name: typed(script(tf)) for name, script in autodiff.SCRIPTS.items()}
    for name, f in autodiff.FUNCTIONS.items():
        w = tf.Variable(autodiff.W)
        outcomes[name] = typed(autodiff.derivatives(tf, partial(f, tf, w=w), tf.constant(autodiff.X), w))
    write_recording(autodiff.RECORDING, outcomes)


def record_distribute():
    def outcome(name, mode):
        return [everyday.encode(x) for x in distribute.outcome(tf, name, mode)]

    split_cpu(2)
    outcomes = {
        name: {mode: outcome(name, mode) for mode in distribute.MODES} for name in distribute.PROGRAMS
    }
    write_recording(distribute.RECORDING, outcomes)


def record_devices():
    outcomes = {"configure": typed(devices.configure(tf))}  # It makes the three CPUs that the others use.
    outcomes |= {name: typed(script(tf)) for name, script in devices.SCRIPTS.items()}
    write_recording(devices.RECORDING, outcomes)


def record_parallel():
    from tensorflow.python.distribute.parallel_device.parallel_device import ParallelDevice

    split_cpu(3)
    outcomes = {name: typed(script(tf, ParallelDevice)) for name, script in parallel_programs.SCRIPTS.items()}
    write_recording(parallel_programs.RECORDING, outcomes)


def first_version_graph():
    """References, a loop with a variable that grows, a branch, and an op that tailrace lacks."""
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        w = v1.Variable([2.0, 3.0], use_resource=False, name="w")
        _, power, grown = tf.while_loop(
            lambda i, y, z: i < 3,
            lambda i, y, z: (i + 1, y * x, tf.concat([z, z], 0)),
            (0, x * w, x),
            (tf.TensorShape([]), tf.TensorShape([2]), tf.TensorShape([None])),
        )
        y = tf.identity(tf.cond(x[0] > 0, lambda: power * 2, lambda: -power), "y")
        tf.identity(grown, "grown")
        tf.negative(v1.FIFOQueue(1, [tf.int64]).dequeue(name="queued"), "negated")
        graph_def = graph.as_graph_def()
        with v1.Session() as session:
            session.run(w.initializer)
            return graph_def, session.run([y, *tf.gradients(y, [x, w])], {x: [1.5, -1]})


def record_graphs():
    last = "without_eager_execution"
    names = sorted(graph_programs.PROGRAMS, key=lambda name: name == last)
    outcomes = {name: graph_programs.PROGRAMS[name](tf) for name in names}
    graph_def, outcomes["first_version_graph"] = first_version_graph()
    graph_programs.FIRST_VERSION_GRAPH.write_bytes(graph_def.SerializeToString(deterministic=True))
    write_recording(graph_programs.RECORDING, plain(outcomes, graph_programs.describe))


def declared(name, inputs, outputs, attrs):
    """The OpDef that TensorFlow's C API makes of them."""
    c = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
    c.TF_NewOpDefinitionBuilder.restype = c.TF_NewStatus.restype = ctypes.c_void_p
    builder = ctypes.c_void_p(c.TF_NewOpDefinitionBuilder(name.encode()))
    for part, specs in (("Input", inputs), ("Output", outputs), ("Attr", attrs)):
        for spec in specs:
            getattr(c, f"TF_OpDefinitionBuilderAdd{part}")(builder, spec.encode())
    c.TF_RegisterOpDefinition(builder, ctypes.c_void_p(c.TF_NewStatus()))
    return text_format.MessageToString(op_def(name), as_one_line=True)


def record_plugins():
    outcomes = {name: declared(name, *specs) for name, specs in plugins.DECLARATIONS.items()}
    for name, run in plugins.PROGRAMS.items():
        outcomes[name] = [plugins.outcome(run, tf, is_traced) for is_traced in (False, True)]
    outcomes["seen_by_gradient"] = plain(plugins.seen_by_gradient(tf), plugins.describe)
    write_recording(plugins.RECORDING, outcomes)


def record_gfile():
    outcomes = {name: gfile_programs.outcome(tf.io.gfile, name) for name in gfile_programs.PROGRAMS}
    write_recording(gfile_programs.RECORDING, outcomes)
