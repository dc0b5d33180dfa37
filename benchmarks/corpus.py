"""Time every model in a folder of cases beside TensorFlow's Session, in one run.

Usage: uv run --group tensorflow python benchmarks/corpus.py CASES_DIR [TEXT]

TEXT selects the cases whose names hold it. The slowest cases, relative to TensorFlow, are listed last.
"""

import os
import statistics
import sys
from functools import partial
from pathlib import Path

from cases import Case, Run, open_tailrace
from measuring import print_table, time_jobs

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
TURN_SECONDS = 0.1


def open_session(case: Case) -> Run:
    import tensorflow.compat.v1 as tf
    from google.protobuf import text_format

    spec, graph = case.spec, tf.Graph()
    feeds, fetches = spec["inputs"], spec["outputs"]
    session = tf.Session(graph=graph, config=tf.ConfigProto(allow_soft_placement=True))
    with graph.as_default():
        if spec["kind"] == "saved_model":
            meta_graph = tf.saved_model.load(session, spec["tags"], case.path, clear_devices=True)
            signature = meta_graph.signature_def[spec["signature"]]
            feeds = [signature.inputs[key].name for key in feeds]
            fetches = [signature.outputs[key].name for key in fetches]
        elif spec["kind"] == "meta_graph":
            saver = tf.train.import_meta_graph(case.path, clear_devices=True)
            saver.restore(session, str(case.folder / spec["checkpoint"]))
        else:
            data, graph_def = Path(case.path).read_bytes(), tf.GraphDef()
            if case.path.endswith("txt"):
                text_format.Parse(data, graph_def)
            else:
                graph_def.ParseFromString(data)
            tf.import_graph_def(graph_def, name="")
    return lambda inputs: session.run(fetches, dict(zip(feeds, inputs, strict=True)))


def main(root: str, only: str = "") -> None:
    rows = []
    for path in sorted(Path(root).glob(f"*{only}*/case.json" if only else "*/case.json")):
        case = Case.read(path.parent)
        if case.spec["kind"] == "checkpoint":
            continue
        runs = {"tailrace": open_tailrace(case), "tensorflow": open_session(case)}
        case.check(runs["tailrace"](case.inputs))
        jobs = {runtime: partial(run, case.inputs) for runtime, run in runs.items()}
        ours, theirs = time_jobs(jobs, TURN_SECONDS).values()
        rows.append((theirs / ours, path.parent.name, 1e3 * ours, 1e3 * theirs))
    print_table(
        ["Case", "tailrace ms", "TensorFlow ms", "Speed"],
        [[*row, f"{speed:.2f}x"] for speed, *row in sorted(rows, reverse=True)],
    )
    speeds = [row[0] for row in rows]
    mean = statistics.geometric_mean(speeds)
    print(f"{len(rows)} models: geometric mean {mean:.2f}x, lowest {min(speeds):.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
