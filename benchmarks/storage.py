"""Time the load of a SavedModel from S3 on loopback, against a download with s3fs and a local load.

    python -m benchmarks.storage MODEL_FOLDER

The server is moto, or the MinIO whose program TAILRACE_TEST_MINIO names. The cases take turns in one
process, after a round that warms up imports and connections, and the best time of each is given.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial

import tailrace as tr
from tests.support import object_stores

DELAY = 0.05
_REQUEST = re.compile(rb"(GET|HEAD) /")


def _relay(port, upstream, delay, requests, ready):
    async def forward(reader, writer, is_client):
        with suppress(OSError):
            while data := await reader.read(1 << 22):
                if is_client and _REQUEST.match(data):
                    requests.value += 1
                    await asyncio.sleep(delay.value)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def connect(reader, writer):
        answers, asking = await asyncio.open_connection("127.0.0.1", upstream, limit=1 << 22)
        await asyncio.gather(forward(reader, asking, True), forward(answers, writer, False))

    async def serve():
        server = await asyncio.start_server(connect, "127.0.0.1", port)
        ready.set()
        await server.serve_forever()

    asyncio.run(serve())


@contextmanager
def slow_proxy(address):
    """Its address, the seconds for which it holds each request, and how many it has seen."""
    spawn, port = multiprocessing.get_context("spawn"), object_stores.free_port()
    delay, requests, ready = spawn.Value("d"), spawn.Value("i"), spawn.Event()
    process = spawn.Process(
        target=_relay, args=(port, int(address.rpartition(":")[2]), delay, requests, ready)
    )
    process.start()
    try:
        ready.wait()
        yield f"http://127.0.0.1:{port}", delay, requests
    finally:
        process.kill()


def best_times(cases, rounds):
    times = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            gc.collect()
            start = time.perf_counter()
            case()
            times[name].append(time.perf_counter() - start)
    return {name: min(taken[1:]) for name, taken in times.items()}


def measure(model, rounds, scratch, address):
    import s3fs

    client = s3fs.S3FileSystem(endpoint_url=address, key=object_stores.KEY, secret=object_stores.SECRET)
    client.put(model, "bucket/model", recursive=True)
    copies = []

    def download_and_load():
        client.invalidate_cache()
        copies.append(f"{scratch}/{len(copies)}")
        client.get("bucket/model", copies[-1], recursive=True)
        tr.load(copies[-1])

    load = partial(tr.load, "s3://bucket/model")
    object_stores.point_at("s3", address)
    times = best_times({"local": partial(tr.load, model), "s3fs": download_and_load, "s3": load}, rounds)
    for copy in copies:
        shutil.rmtree(copy)
    print(f"local load                   {times['local']:.3f} s")
    print(f"s3fs download and local load {times['s3fs']:.3f} s")
    print(f"load from s3://              {times['s3']:.3f} s, {times['s3'] / times['s3fs']:.2f} times that")

    with slow_proxy(address) as (proxy, delay, requests):

        def load_after(seconds):
            delay.value, requests.value = seconds, 0
            load()

        object_stores.point_at("s3", proxy)
        times = best_times({seconds: partial(load_after, seconds) for seconds in (0, DELAY)}, rounds)
        print(f"through a proxy              {times[0]:.3f} s, in {requests.value} requests")
        print(f"with 50 ms for each request  {times[DELAY]:.3f} s, {times[DELAY] - times[0]:.3f} s more")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a SavedModel's folder")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = object_stores.closed_environment(scratch)
        os.environ.clear()
        os.environ.update(environment)
        with object_stores.s3_server(scratch, "bucket") as address:
            measure(options.model, options.rounds, scratch, address)


if __name__ == "__main__":
    main()
