"""What tests/ray runs, all on one Ray that keeps to loopback, inside a namespace. It prints the outcomes."""

import io
import json
import os
import runpy
import signal
import tempfile
import threading
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import tailrace as tr
from tests.support.clusters import ROOT, check_isolated, eventually

STEPS = 12


def batch(number):
    x = np.random.default_rng(number).normal(size=(2, 32, 48)).astype(np.float32)
    return tr.constant(x), tr.constant(np.sin(x[..., :1]))


class Trainer:
    def __init__(self):
        with tr.device("/job:ps"):
            self.weights = tr.Variable(np.full((48, 40), 0.01, np.float32))
            self.optimizer = tr.optimizers.Adam(0.01)
            self.optimizer.build([self.weights])
        self.checkpoint = tr.train.Checkpoint(weights=self.weights, optimizer=self.optimizer)

    @tr.function
    def step(self, x, y):
        gradients = []
        for k in range(2):
            with tr.device(f"/job:worker/task:{k}"):
                with tr.GradientTape() as tape:
                    loss = tr.reduce_mean((tr.tanh(x[k] @ self.weights) - y[k]) ** 2)
                gradients.append(tape.gradient(loss, self.weights))
        with tr.device("/job:ps"):
            self.optimizer.apply_gradients([(tr.add_n(gradients), self.weights)])


def train(workers, before_step):
    """It starts from the last checkpoint, so it can be called again whichever worker was lost."""
    with tempfile.TemporaryDirectory() as folder:

        def resume():
            trainer = Trainer()
            if latest := tr.train.latest_checkpoint(folder):
                trainer.checkpoint.restore(latest)
            for number in range(int(trainer.optimizer.iterations), STEPS):
                before_step(number)
                trainer.step(*batch(number))
                if number % 4 == 3:
                    trainer.checkpoint.save(f"{folder}/ckpt")
            return trainer.weights.numpy().ravel().tolist()

        return workers.run(resume)


def outcomes():
    found = {}
    with tr.cluster.RayWorkers({"ps": 1, "worker": 2}, failure_timeout_ms=3000) as workers:
        found["undisturbed"] = train(workers, lambda number: None)
        blows = {2: (2, signal.SIGKILL), 6: (0, signal.SIGKILL), 9: (1, signal.SIGSTOP)}

        def strike(number):
            if number in blows:
                position, how = blows.pop(number)
                threading.Timer(0.002, os.kill, (workers.pids[position], how)).start()

        found["disturbed"] = train(workers, strike)
        found["replacements"] = workers.replacements
        os.kill(pid := workers.pids[1], signal.SIGKILL)
        found["is_replaced_when_idle"] = eventually(lambda: workers.pids[1] != pid)
        with tr.device(workers.devices[1]):
            found["on_the_replacement"] = int(tr.constant(1) + 1)
            try:
                workers.run(lambda: tr.gather([1], 5))
            except tr.errors.OpError as error:
                found["own_error"] = type(error).__name__
    found["devices_afterwards"] = len(tr.config.list_logical_devices())
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(ROOT / "examples/ray_inference/predict.py"), run_name="__main__")
    found["example"] = printed.getvalue()
    return found


if __name__ == "__main__":
    check_isolated()
    is_set = os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    if not (is_set and Path.home().joinpath("ray_bootstrap_config.yaml").exists()):
        raise SystemExit("run this with the settings of ray_environment")
    import ray

    ray.init(
        "local",
        num_cpus=4,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=200 << 20,
        log_to_driver=False,
    )
    try:
        result = outcomes()
    finally:
        ray.shutdown()
    print(f"\n{json.dumps(result)}")
