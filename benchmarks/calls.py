"""Time one tiny function through each way of calling it. The figures are the cost of the call itself.

Usage: calls.py [tailrace | tensorflow]

Only public names are used, so the same program times TensorFlow and any version of tailrace.
"""

import argparse
import importlib
import tempfile
from typing import Any

import numpy as np
from measuring import Job, print_table, time_jobs

ARRAY = np.arange(16, dtype=np.float32).reshape(4, 4)
TURN_SECONDS = 0.1


def double(x: Any) -> Any:
    return x + x


def function_calls(tf: Any) -> dict[str, Job]:
    tensor, spec = tf.constant(ARRAY), tf.TensorSpec(ARRAY.shape, tf.float32)
    traced = tf.function(double)
    declared = tf.function(double, input_signature=[spec])
    concrete = tf.function(double).get_concrete_function(spec)
    with_flag = tf.function(lambda x, training: double(x))
    in_a_dict = tf.function(lambda x: {"y": double(x)})

    class Layer:
        @tf.function
        def apply(self, x: Any) -> Any:
            return double(x)

    layer = Layer()
    return {
        "function(tensor)": lambda: traced(tensor),
        "function(array)": lambda: traced(ARRAY),
        "function(x=tensor)": lambda: traced(x=tensor),
        "function(x=array)": lambda: traced(x=ARRAY),
        "function(tensor, False)": lambda: with_flag(tensor, False),
        "function(tensor) to a dict": lambda: in_a_dict(tensor),
        "method(tensor)": lambda: layer.apply(tensor),
        "with input_signature(tensor)": lambda: declared(tensor),
        "with input_signature(array)": lambda: declared(ARRAY),
        "concrete function(tensor)": lambda: concrete(tensor),
        "concrete function(x=tensor)": lambda: concrete(x=tensor),
    }


def loaded_calls(tf: Any, folder: str) -> dict[str, Job]:
    tensor, spec = tf.constant(ARRAY), tf.TensorSpec(ARRAY.shape, tf.float32)
    module = tf.Module()
    module.double = tf.function(double, input_signature=[spec])
    tf.saved_model.save(module, folder, signatures=module.double)
    model = tf.saved_model.load(folder)
    signature = model.signatures["serving_default"]
    calls = {
        "loaded function(tensor)": lambda: model.double(tensor),
        "signature(x=tensor)": lambda: signature(x=tensor),
        "signature(x=array)": lambda: signature(x=ARRAY),
    }
    if hasattr(model, "run"):  # TensorFlow's loaded objects cannot be run by tensor names.
        fetches, feed = ["StatefulPartitionedCall:0"], "serving_default_x:0"
        calls["model.run(names)"] = lambda: model.run(fetches, {feed: ARRAY})
    return calls


def session_calls(tf: Any) -> dict[str, Job]:
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, ARRAY.shape, name="x")
        y = double(x)
    session, fetch = tf.compat.v1.Session(graph=graph), y.name
    return {
        "Session.run(tensors)": lambda: session.run(y, {x: ARRAY}),
        "Session.run(names)": lambda: session.run(fetch, {"x:0": ARRAY}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", nargs="?", choices=["tailrace", "tensorflow"], default="tailrace")
    tf = importlib.import_module(parser.parse_args().runtime)
    with tempfile.TemporaryDirectory() as folder:
        calls = function_calls(tf) | loaded_calls(tf, folder) | session_calls(tf)
        for name, call in calls.items():
            (result,) = tf.nest.flatten(call())
            np.testing.assert_array_equal(result, double(ARRAY), name)
        seconds = time_jobs(calls, TURN_SECONDS)
    quickest = min(seconds.values())
    print_table(
        ["Call", "Microseconds", "Over the quickest"],
        [[name, 1e6 * time, f"{time / quickest:.2f}x"] for name, time in seconds.items()],
    )


if __name__ == "__main__":
    main()
