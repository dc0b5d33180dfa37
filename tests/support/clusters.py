"""Workers as real processes, and a network namespace for what must not be reachable from outside."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
_TENSORFLOW_WORKER = """
import json, sys
from tools.oracle import tf
task, address = int(sys.argv[1]), sys.argv[2]
server = tf.distribute.Server({"worker": {task: address}}, "worker", task)
print(json.dumps({"address": address}), flush=True)
server.join()
"""


class Worker:
    """`tailrace worker` with these options. It starts in the background, and `address` waits for it."""

    def __init__(self, *options, command=("-m", "tailrace", "worker", "--json"), env=None):
        env = {key: value for key, value in os.environ.items() if key != "TF_CONFIG"} | (env or {})
        arguments = [sys.executable, *command, *map(str, options)]
        self.process = subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=env, cwd=ROOT)
        self._address = None

    @classmethod
    def of_tensorflow(cls, task, port):
        """It listens on every interface, so this is only for inside a namespace."""
        check_isolated()
        return cls(task, f"127.0.0.1:{port}", command=("-c", _TENSORFLOW_WORKER))

    @property
    def address(self):
        self._address = self._address or json.loads(self.process.stdout.readline())["address"]
        return self._address

    @property
    def megabytes(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


@cache
def namespace():
    """What to put before a command so that it has only its own loopback, or None where that cannot be."""
    if shutil.which("unshare") and shutil.which("ip"):
        for flags in ("-n", "-rn"):
            prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
            if not subprocess.run([*prefix, "true"], capture_output=True).returncode:
                return prefix
    return None


NO_NAMESPACE = "it needs a network namespace of its own, which `unshare -n` and `ip` cannot make here"


def check_isolated():
    interfaces = [line.split(":")[0].strip() for line in Path("/proc/net/dev").read_text().splitlines()[2:]]
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes and interfaces != ["lo"]:
        raise SystemExit("this runs only in a network namespace with nothing but loopback")


def run_isolated(*arguments, env=None, timeout=300):
    """Python with these arguments, in a namespace. Gives what it printed. None of its processes is left."""
    command = [*namespace(), sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=os.environ | (env or {}), process_group=0
    ) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise RuntimeError(f"it ended with status {process.returncode}:\n{output}")
    return output


def ray_environment(home):
    """With all of these, Ray asks for no cloud metadata and looks for no route to the outside."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    off = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    return {"HOME": str(home), "RAY_TMPDIR": str(home), **dict.fromkeys(off, "0")}


def definition(*workers, job="worker", **config):
    """A client's server def. A worker may also be given by its address."""
    import tailrace as tr

    tasks = {k: getattr(worker, "address", worker) for k, worker in enumerate(workers) if worker}
    return tr.cluster.server_def({"localhost": ["localhost:0"], job: tasks}, "localhost", config=config)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


def free_address():
    return f"127.0.0.1:{free_port()}"


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
