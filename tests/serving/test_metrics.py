"""The page of metrics. They belong to the process, so each test has names of its own."""

import threading

from tailrace.core import errors
from tailrace.serving import metrics


def samples(containing):
    lines = [line for line in metrics.page().decode().split("\n") if containing in line]
    return {key: float(value) for key, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}


def test_requests_have_tf_servings_names_labels_and_buckets():
    metrics.record_request("named", "Predict", "GRPC", errors.OK, 20.5e-6)
    metrics.record_request("named", "Predict", "GRPC", errors.OK, 1e5)
    metrics.record_request("named", "Predict", "GRPC", errors.INVALID_ARGUMENT, 1.0)
    found, labels = samples('"named"'), 'model_name="named",API="Predict",entrypoint="GRPC"'
    assert found.pop(':tensorflow:serving:request_count{model_name="named",status="OK"}') == 2
    assert found.pop(':tensorflow:serving:request_count{model_name="named",status="INVALID_ARGUMENT"}') == 1
    assert found.pop(f":tensorflow:serving:request_latency_count{{{labels}}}") == 2
    assert found.pop(f":tensorflow:serving:request_latency_sum{{{labels}}}") == 1e11 + 20
    bounds = [key.removeprefix(f":tensorflow:serving:request_latency_bucket{{{labels},le=") for key in found]
    assert [*bounds[:3], *bounds[-2:]] == ['"10"}', '"18"}', '"32.4"}', '"1.47476e+09"}', '"+Inf"}']
    assert list(found.values()) == [0, 0, *[1] * 31, 2]


def test_made_up_names_add_no_series():
    metrics.declare_model("declared")
    for name in ("declared", *(f"made-up-{k}" for k in range(50))):
        metrics.record_request(name, "predict", "REST", errors.NOT_FOUND, 0.0)
    assert not samples("made-up")
    assert list(samples('"declared",status="NOT_FOUND"').values()) == [1]
    assert next(iter(samples('model_name="",status="NOT_FOUND"').values())) >= 50


def test_names_stay_text_and_urls_keep_their_secrets():
    metrics.record_examples('odd"} 1\nforged\\', 3)
    assert samples('_total{model="odd') == {
        r':tensorflow:serving:request_example_count_total{model="odd\"} 1\nforged\\"}': 3
    }
    metrics.record_load("https://me:hunter2@host/private/1?token=hunter2", True, 0.5)
    metrics.record_warm_up("https://me:hunter2@host/private/1?token=hunter2", errors.OK, 2, 0.5)
    assert b"hunter2" not in metrics.page()
    found = samples("/private/1")
    assert found[':tensorflow:cc:saved_model:load_latency{model_path="https://host/private/1"}'] == 500_000


def test_the_oldest_versions_are_forgotten():
    for version in range(1500):
        metrics.record_load(f"/many/{version}", True, 0.0)
    assert len(samples('load_latency{model_path="/many/')) == metrics._MOST_SERIES_BY_PATH
    assert samples('"/many/1499"')


def test_no_count_is_lost_between_threads():
    def record():
        for _ in range(2000):
            metrics.record_runtime("threaded", "Predict", 0.001)

    threads = [threading.Thread(target=record) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(samples('runtime_latency_count{model_name="threaded"').values()) == [8000]
