"""Record what the programs of tests/support/graph_programs.py give in TensorFlow, and a TF1 graph.

Usage: uv run python -m tools.record_graphs
"""

import json
from pathlib import Path

from tests.support.graph_programs import PROGRAMS, plain
from tools.oracle import tf

FOLDER = Path(__file__).parents[1] / "tests/graph/recorded"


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
            return graph_def, plain(session.run([y, *tf.gradients(y, [x, w])], {x: [1.5, -1]}))


def main():
    last = "without_eager_execution"
    results = {name: plain(PROGRAMS[name](tf)) for name in sorted(PROGRAMS, key=lambda name: name == last)}
    graph_def, results["first_version_graph"] = first_version_graph()
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "first_version.pb").write_bytes(graph_def.SerializeToString(deterministic=True))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (FOLDER / "programs.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
