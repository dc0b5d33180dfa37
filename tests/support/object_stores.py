"""Servers on loopback for the real S3 and GCS clients, and settings that keep those clients there."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from tailrace import storage
from tests.support.clusters import free_port

KEY, SECRET = "testkey", "testsecret"

_OUTSIDE = re.compile(
    r"(?i)(AWS|GOOGLE|GCS|GCE|S3|FSSPEC|TAILRACE_STORAGE)_.*|.*_PROXY|STORAGE_EMULATOR_HOST"
)


def closed_environment(home):
    """The user's variables without any credentials, proxies or endpoints, and with metadata lookups off."""
    return {name: value for name, value in os.environ.items() if not _OUTSIDE.fullmatch(name)} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "GCSFS_NO_TELEMETRY": "1",
        "NO_GCE_CHECK": "true",
        "BOTO_CONFIG": os.devnull,
        "CLOUDSDK_CONFIG": str(home),
        "HOME": str(home),
    }


def point_at(scheme, address, **settings):
    access = {"s3": {"key": KEY, "secret": SECRET}, "gs": {"token": "anon"}}.get(scheme)
    storage.configure(scheme, **({"endpoint_url": address} | access if access else {}) | settings)


@contextmanager
def serving(command, environment):
    """Run a command with a free port in place of PORT, and give its address once it listens."""
    port = free_port()
    words = [word.replace("PORT", str(port)) for word in command]
    with subprocess.Popen(
        words, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                if server.poll() is not None:
                    raise RuntimeError(f"{words} ended with status {server.returncode}")
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def s3_server(home, bucket):
    """moto, or the MinIO whose program TAILRACE_TEST_MINIO names."""
    environment = closed_environment(home)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "PORT"]
    if minio := os.environ.get("TAILRACE_TEST_MINIO"):
        environment |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        environment |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        command = [minio, "server", "--quiet", "--address", "127.0.0.1:PORT", f"{home}/minio"]
    with serving(command, environment) as address:
        import s3fs

        s3fs.S3FileSystem(endpoint_url=address, key=KEY, secret=SECRET).call_s3(
            "create_bucket", Bucket=bucket
        )
        yield address


@contextmanager
def gcs_server(home, bucket):
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", "PORT"]
    with serving([*command, "--in-memory", "--default-bucket", bucket], closed_environment(home)) as address:
        yield address
