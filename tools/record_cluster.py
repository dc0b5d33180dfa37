"""Record what TensorFlow's client gives on TensorFlow's workers, in a network namespace.

Usage: uv run --group tensorflow python -m tools.record_cluster
"""

import json

from tests.support.clusters import ROOT, run_isolated

if __name__ == "__main__":
    (outcomes,) = json.loads(
        run_isolated("-m", "tests.support.cluster_programs", "tensorflow:tensorflow")
    ).values()
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(outcome)}" for name, outcome in outcomes.items())
    (ROOT / "tests/cluster/recorded.json").write_text(f"{{\n{lines}\n}}\n")
