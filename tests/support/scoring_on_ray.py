"""Run the same scoring jobs here and on Ray, in a network namespace, and print what each gave."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import tailrace as tr
from tailrace.cli import main
from tests.support.clusters import check_isolated

ROWS = 150_000  # Several chunks.


def outcome(*words):
    """The status, the output, and what was said."""
    (output := Path("out.csv")).write_text("old")
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main(["score", "model", *words, "--output", str(output)])
    return status, output.read_text(), [x for x in said.getvalue().splitlines() if not x.startswith("Scored")]


def outcomes():
    module = tr.Module()
    module.table = tr.Variable([10.0, 20.0, 30.0])
    signature = tr.function(
        lambda k, x: {"y": tr.gather(module.table, k) + x, "unwanted": x},
        input_signature=[tr.TensorSpec([None], tr.int32), tr.TensorSpec([None])],
    )
    tr.saved_model.save(module, "model", signature)
    Path("good.csv").write_text("id,k,x\n" + "".join(f"row {n},{n % 3},{n}\n" for n in range(ROWS)))
    Path("bad.csv").write_text("x,k,id\n1,0,a\n1,7,b\nnone,0,c\n2,1,d\n")
    jobs = {"stops": ["bad.csv", "good.csv"], "skips": ["good.csv", "bad.csv", "--skip-bad-rows"]}
    found = {
        name: [outcome(*x, "--select", "y", *ray) for ray in ([], ["--ray"])] for name, x in jobs.items()
    }
    return {
        name: {"are_same": here == there, "status": there[0], "said": there[2], "end": there[1][-36:]}
        for name, (here, there) in found.items()
    }


if __name__ == "__main__":
    check_isolated()
    if not Path.home().joinpath("ray_bootstrap_config.yaml").exists():
        sys.exit("run this with the settings of ray_environment")
    os.chdir(Path.home())
    print(f"\n{json.dumps(outcomes())}")
