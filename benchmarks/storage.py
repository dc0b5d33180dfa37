"""Time the load of a SavedModel from S3 on loopback, against a download with s3fs and a local load.

    python -m benchmarks.storage MODEL_FOLDER

The server is moto, or the MinIO whose program TAILRACE_TEST_MINIO names.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import re
import shutil
import tempfile
from contextlib import contextmanager, suppress
from functools import partial

import tailrace as tr
from benchmarks.measuring import lowest_of_turns, print_table, turn
from tests.support import object_stores
from tests.support.clusters import free_port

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
    spawn, port = multiprocessing.get_context("spawn"), free_port()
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


def measure(model, scratch, address):
    import s3fs

    client = s3fs.S3FileSystem(endpoint_url=address, key=object_stores.KEY, secret=object_stores.SECRET)
    client.put(model, "bucket/model", recursive=True)
    copies = []

    def download_and_load():
        client.invalidate_cache()
        copies.append(f"{scratch}/{len(copies)}")
        client.get("bucket/model", copies[-1], recursive=True)
        tr.load(copies[-1])

    def take_turn(job):
        gc.collect()  # Frees the last turn's models.
        seconds = turn(job)
        while copies:
            shutil.rmtree(copies.pop())
        return seconds

    load = partial(tr.load, "s3://bucket/model")
    object_stores.point_at("s3", address)
    jobs = {"From disk": partial(tr.load, model), "Downloaded by s3fs": download_and_load, "From s3://": load}
    seconds = lowest_of_turns({name: partial(take_turn, job) for name, job in jobs.items()})

    with slow_proxy(address) as (proxy, delay, requests):

        def load_after(held):
            delay.value, requests.value = held, 0
            load()

        object_stores.point_at("s3", proxy)
        delays = {"Through a proxy": 0, f"With {1e3 * DELAY:.0f} ms for each request": DELAY}
        seconds |= lowest_of_turns(
            {name: partial(take_turn, partial(load_after, x)) for name, x in delays.items()}
        )
        print_table(["Load", "Seconds"], seconds.items())
        print(f"A load makes {requests.value} requests.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a SavedModel's folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = object_stores.closed_environment(scratch)
        os.environ.clear()
        os.environ.update(environment)
        with object_stores.s3_server(scratch, "bucket") as address:
            measure(options.model, scratch, address)


if __name__ == "__main__":
    main()
