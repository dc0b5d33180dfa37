"""What TF Serving's manuals show, done to the real command with the real stubs and with plain HTTP."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import json_format, text_format
from google.protobuf.descriptor import FieldDescriptor

from tailrace.core import dtypes, protos
from tailrace.core.protos import serving as our_messages
from tests.live.model_server import config_text, served, tensorflow_session
from tests.support.clusters import eventually
from tools.oracle import tf

# isort: split
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    predict_pb2,
    prediction_log_pb2,
    regression_pb2,
)
from tensorflow_serving.config import model_server_config_pb2

v1 = tf.compat.v1
CLASSIFY, REGRESS = "tensorflow/serving/classify", "tensorflow/serving/regress"
DTYPES = [tf.as_dtype(x.as_datatype_enum) for x in dtypes.ALL if x.is_numpy_compatible]
BOTH_VERSIONS = "model_version_policy { specific { versions: 42 versions: 43 } }"


def save(path, build):
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


def half_plus(offset):
    def build():
        shift, x = tf.Variable(float(offset)), v1.placeholder(tf.float32, [None])
        examples = v1.placeholder(tf.string, [None])
        parsed = tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"] / 2 + shift
        return {
            "serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": x / 2 + shift}),
            REGRESS: v1.saved_model.regression_signature_def(examples, parsed),
            "unlabelled": v1.saved_model.classification_signature_def(examples, None, parsed),
        }

    return build


def assorted():
    """Signatures that give back what they are given."""

    def echo(**specs):
        inputs = {key: v1.placeholder(*spec) for key, spec in specs.items()}
        return v1.saved_model.predict_signature_def(inputs, {k: tf.identity(x) for k, x in inputs.items()})

    examples, text = v1.placeholder(tf.string, [None]), tf.io.FixedLenFeature([], tf.string)
    parsed = tf.io.parse_example(examples, {"image": text, "caption": text})
    labels = tf.stack([parsed["caption"], parsed["image"]], 1)
    readings = tf.io.parse_example(examples, {"sensor_readings": tf.io.FixedLenFeature([4], tf.float32)})
    readings = readings["sensor_readings"]
    return {
        "serving_default": echo(
            tag=(tf.string, [None]), signal=(tf.int32, [None, 5]), sensor=(tf.int64, [None, 2, 2])
        ),
        "picture": echo(image_bytes=(tf.string, [None])),
        "classify_objects": v1.saved_model.classification_signature_def(
            examples, labels, tf.cast(tf.strings.length(labels), tf.float32)
        ),
        "readings": v1.saved_model.classification_signature_def(examples, None, readings),
        **{dtype.name: echo(x=(dtype, None)) for dtype in DTYPES},
    }


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save(folder / "half_plus_three" / "00000123", half_plus(3))
    save(folder / "assorted" / "1", assorted)
    for version in (42, 43, 44):
        save(folder / "versioned" / str(version), half_plus(version))
    return folder


@pytest.fixture(scope="module")
def client(models):
    """With every kind of configuration file."""
    labels = "version_labels { key: 'stable' value: 42 } version_labels { key: 'canary' value: 43 }"
    files = {
        "model_config": config_text(
            three=models / "half_plus_three",
            assorted=models / "assorted",
            latest=models / "versioned",
            pinned=(models / "versioned", "model_version_policy { specific { versions: 42 } }"),
            labelled=(models / "versioned", f"{BOTH_VERSIONS} {labels}"),
        ),
        "monitoring_config": 'prometheus_config { enable: true, path: "/monitoring/prometheus/metrics" }',
    }
    for name, text in files.items():
        (models / name).write_text(text)
    flags = [f"--{name}_file={models / name}" for name in files]
    more = ["--allow_version_labels_for_unavailable_models=true", "--rest_api_timeout_in_ms=60000"]
    with served(*flags, *more, "--enable_model_warmup=true") as client:
        yield client


def examples_of(*values):
    return [{"features": {"feature": {"x": {"float_list": {"value": [x]}}}}} for x in values]


def offset_of(client, path):
    """None if there is no such model."""
    status, text = client.fetch(f"/v1/models/{path}:predict", {"instances": [0]})
    return json.loads(text)["predictions"][0] if status == 200 else None


def test_the_walk_through_of_the_rest_api(client):
    available = {"version": "123", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert client.rest("three") == client.rest("three/versions/123") == {"model_version_status": [available]}
    assert client.rest("three:predict", {"instances": [1.0, 2.0, 5.0]}) == {"predictions": [3.5, 4.0, 5.5]}
    body = {"signature_name": REGRESS, "examples": [{"x": 1.0}, {"x": 2.0}]}
    assert client.rest("three:regress", body) == {"results": [3.5, 4.0]}
    assert client.rest("three:classify", {**body, "signature_name": "unlabelled"}) == {
        "results": [[["", 3.5]], [["", 4.0]]]
    }
    status, text = client.fetch("/v1/models/half:predict", {"instances": [1.0, 5.0]})
    assert status == 404
    assert json.loads(text)["error"].startswith("Servable not found for request: Latest(half)")


def test_rows_and_columns(client):
    rows = [
        {"tag": "left", "signal": [1, 2, 3, 4, 5], "sensor": [[1, 2], [3, 4]]},
        {"tag": "right", "signal": [5, 4, 3, 2, 1], "sensor": [[5, 6], [7, 8]]},
    ]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    assert client.rest("assorted:predict", {"instances": rows}) == {"predictions": rows}
    assert client.rest("assorted:predict", {"inputs": columns}) == {"outputs": columns}
    uneven = {**columns, "tag": ["only"]}
    assert client.rest("assorted:predict", {"inputs": uneven}) == {"outputs": uneven}
    assert client.fetch("/v1/models/assorted:predict", {"inputs": columns, "instances": rows})[0] == 400


@pytest.mark.parametrize(
    ("signature", "values"),
    [
        ("string", ["one", "two", "three"]),
        ("int32", [[[1, 2]], [[3, 4]]]),
        ("bool", [True, False]),
        *((x, [1, -10, 0]) for x in ("int8", "int16", "int64")),
        *((x, [1, 255]) for x in ("uint8", "uint32")),
        ("uint64", [2**64 - 1]),
        *((x, [1.1, -10.0, 0, 1e-7, math.inf, -math.inf]) for x in ("float32", "float64")),
        ("picture", [{"b64": "/wAB"}, {"b64": "dGV4dA=="}]),
    ],
)
def test_each_kind_of_json_value(client, signature, values):
    for key, answer in (("instances", "predictions"), ("inputs", "outputs")):
        assert client.rest("assorted:predict", {"signature_name": signature, key: values}) == {answer: values}


def test_floats_are_rounded_and_need_not_be_finite(client):
    answer = client.rest("assorted:predict", {"signature_name": "float32", "inputs": [1435774380, math.nan]})
    assert np.float32(answer["outputs"][0]) == 1435774336 and math.isnan(answer["outputs"][1])
    body = '{"signature_name": "readings", "examples": [{"sensor_readings": [2.0, -0.5, NaN, Infinity]}]}'
    (pairs,) = client.rest("assorted:classify", body)["results"]
    np.testing.assert_array_equal([score for _, score in pairs], [2, -0.5, math.nan, math.inf])


def test_examples_with_binary_features_and_a_context(client):
    examples = [{"image": b"sea", "caption": "coast"}, {"image": b"peak", "caption": "alps"}]
    body = {"signature_name": "classify_objects", "examples": examples}
    assert client.rest("assorted:classify", body)["results"] == [
        [["coast", 5], ["sea", 3]],
        [["alps", 4], ["peak", 4]],
    ]
    body.update(context={"caption": "all"}, examples=[{"image": b"a"}, {"image": [b"bc"]}])
    assert client.rest("assorted:classify", body)["results"] == [
        [["all", 3], ["a", 1]],
        [["all", 3], ["bc", 2]],
    ]


def test_metadata_is_the_models_own_by_both_protocols(client, models):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "labelled", "version_label": "stable"}, metadata_field=["signature_def"]
    )
    response = client.prediction.GetModelMetadata(request, 60)
    assert (response.model_spec.name, response.model_spec.version.value) == ("labelled", 42)
    assert response.metadata["signature_def"].Unpack(found := get_model_metadata_pb2.SignatureDefMap())
    with tensorflow_session(models / "versioned" / "42") as (signatures, _):
        assert dict(found.signature_def) == dict(signatures)
    answer = client.rest("labelled/labels/stable/metadata")
    assert answer["model_spec"] == {"name": "labelled", "signature_name": "", "version": "42"}
    assert json_format.ParseDict(answer["metadata"]["signature_def"], type(found)()) == found
    assert client.rest("labelled/metadata")["model_spec"]["version"] == "43"


def test_version_policies_and_labels(client):
    paths = ["latest", "pinned", "labelled", "labelled/versions/42", "labelled/labels/stable"]
    assert [offset_of(client, path) for path in paths] == [44, 42, 43, 42, 42]
    assert offset_of(client, "pinned/versions/43") is None
    assert [x["version"] for x in client.rest("labelled/labels/canary")["model_version_status"]] == ["43"]
    for spec, offset in [({}, 43), ({"version": {"value": 42}}, 42), ({"version_label": "stable"}, 42)]:
        assert client.predict({"x": [2.0]}, name="labelled", **spec)["y"].tolist() == [offset + 1]
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "labelled"})
    found = client.models.GetModelStatus(request, 60).model_version_status
    assert {x.version: x.state for x in found} == dict.fromkeys([42, 43], found[0].AVAILABLE)


def test_monitoring_counts_requests(client):
    client.predict({"x": [2.0]}, name="three")
    status, page = client.fetch("/monitoring/prometheus/metrics")
    assert status == 200 and ':tensorflow:serving:request_count{model_name="three",status="OK"}' in page


def test_classify_regress_and_multi_inference_with_the_stubs(client):
    given = {"example_list": {"examples": examples_of(1, 2)}}
    regress, classify = ({"name": "three", "signature_name": x} for x in (REGRESS, "unlabelled"))
    regressed = client.prediction.Regress(
        regression_pb2.RegressionRequest(model_spec=regress, input=given), 60
    )
    assert [x.value for x in regressed.result.regressions] == [3.5, 4]
    request = classification_pb2.ClassificationRequest(model_spec=classify, input=given)
    classified = client.prediction.Classify(request, 60)
    assert [[x.score for x in row.classes] for row in classified.result.classifications] == [[3.5], [4]]
    tasks = [
        {"model_spec": regress, "method_name": REGRESS},
        {"model_spec": classify, "method_name": CLASSIFY},
    ]
    both = client.prediction.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=given), 60)
    assert [x.model_spec for x in both.results] == [regressed.model_spec, classified.model_spec]
    assert both.results[0].regression_result == regressed.result
    assert both.results[1].classification_result == classified.result
    shared = {"example_list_with_context": {"examples": [{}, {}], "context": examples_of(4)[0]}}
    regressed = client.prediction.Regress(
        regression_pb2.RegressionRequest(model_spec=regress, input=shared), 60
    )
    assert [x.value for x in regressed.result.regressions] == [5, 5]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda x: x.name)
def test_every_dtype_comes_back_in_its_own_field(client, dtype):
    numbers = np.arange(-20, 20).reshape(5, 8)
    if dtype == tf.string:
        array = numbers.astype(bytes).astype(object)
    else:
        array = numbers.astype(dtypes.from_enum(dtype.as_datatype_enum).numpy)
    for x in (array, array[0, :1].reshape(()), array[:0]):
        sent = tf.make_tensor_proto(x)
        sent.dtype = dtype.as_datatype_enum  # It may be a quantized one.
        request = predict_pb2.PredictRequest(model_spec={"name": "assorted", "signature_name": dtype.name})
        request.inputs["x"].CopyFrom(sent)
        answer = client.prediction.Predict(request, 60).outputs["x"]
        assert answer.dtype == sent.dtype and not answer.tensor_content
        assert serialized(answer) == serialized(sent)


def serialized(proto):
    """As TensorFlow's runtime reads it."""
    with tf.Graph().as_default() as graph:
        attrs = {"value": v1.AttrValue(tensor=proto), "dtype": v1.AttrValue(type=proto.dtype)}
        with v1.Session() as session:
            value = session.run(graph._create_op_internal("Const", [], attrs=attrs).outputs[0])
    return value if proto.dtype == tf.string and not proto.tensor_shape.dim else (value.shape, value.tolist())


def test_errors_have_tf_servings_codes(client):
    for inputs, spec, code in [
        ({"x": [1.0]}, {"name": "half"}, grpc.StatusCode.NOT_FOUND),
        ({"x": [1.0]}, {"name": "three", "signature_name": "other"}, grpc.StatusCode.FAILED_PRECONDITION),
        ({"other": [1.0]}, {"name": "three"}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"x": [1]}, {"name": "three"}, grpc.StatusCode.INVALID_ARGUMENT),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            client.predict(inputs, **spec)
        assert caught.value.code() == code


def test_the_command_of_the_docker_image_with_batching_and_a_new_version(models, tmp_path):
    shutil.copytree(models / "versioned" / "42", tmp_path / "mine" / "1")
    sizes = {
        "max_batch_size": 128,
        "batch_timeout_micros": 0,
        "max_enqueued_batches": 10**6,
        "num_batch_threads": 8,
    }
    (tmp_path / "batching").write_text("\n".join(f"{name} {{ value: {x} }}" for name, x in sizes.items()))
    model = [
        "--model_name=mine",
        f"--model_base_path={tmp_path / 'mine'}",
        "--file_system_poll_wait_seconds=1",
    ]
    with served(*model, "--enable_batching", f"--batching_parameters_file={tmp_path / 'batching'}") as client:
        assert client.rest("mine:predict", {"instances": [1.0, 2.0, 5.0]}) == {
            "predictions": [42.5, 43, 44.5]
        }
        with ThreadPoolExecutor(16) as pool:
            answers = pool.map(lambda x: client.predict({"x": [2.0 * x] * 2}, name="mine")["y"], range(200))
            assert [y.tolist() for y in answers] == [[42 + x] * 2 for x in range(200)]
        shutil.copytree(models / "versioned" / "43", tmp_path / "mine" / "2")
        assert eventually(lambda: client.predict({"x": [0.0]}, name="mine")["y"] == 43)


def test_a_changed_config_file_replaces_the_models(models, tmp_path):
    (file := tmp_path / "models.config").write_text(config_text(first=models / "half_plus_three"))
    with served(f"--model_config_file={file}", "--model_config_file_poll_wait_seconds=1") as client:
        assert offset_of(client, "first") == 3
        file.write_text(config_text(second=models / "versioned"))
        assert eventually(lambda: (offset_of(client, "first"), offset_of(client, "second")) == (None, 44))


def test_a_canary_is_promoted_by_reloading(models):
    def reload(**labels):
        more = "".join(f" version_labels {{ key: '{name}' value: {x} }}" for name, x in labels.items())
        text = config_text(m=(models / "versioned", BOTH_VERSIONS + more))
        config = text_format.Parse(text, model_server_config_pb2.ModelServerConfig())
        request = model_management_pb2.ReloadConfigRequest(config=config)
        assert client.models.HandleReloadConfigRequest(request, 60).status.error_code == 0

    with served(str(models / "half_plus_three"), "--allow-reload") as client:
        with pytest.raises(grpc.RpcError) as caught:
            reload(stable=42)  # It is not loaded yet.
        assert caught.value.code() == grpc.StatusCode.FAILED_PRECONDITION
        reload()
        reload(stable=42, canary=43)
        assert [offset_of(client, f"m/labels/{x}") for x in ("stable", "canary")] == [42, 43]
        reload(stable=43, canary=43)
        assert offset_of(client, "m/labels/stable") == 43


def test_our_messages_have_the_real_fields():
    real = prediction_log_pb2.DESCRIPTOR.pool
    # The package of stubs leaves these files out.
    absent = {"BatchingParameters", "MonitoringConfig", "SSLConfig"}
    names = [
        name for name, x in vars(our_messages).items() if hasattr(x, "DESCRIPTOR") and name not in absent
    ]
    pairs = [
        (
            protos.message_class(f"serving.{x}").DESCRIPTOR,
            real.FindMessageTypeByName(f"tensorflow.serving.{x}"),
        )
        for x in names
    ]
    # On the wire these are the same.
    stand_ins = {
        (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_MESSAGE),
        (FieldDescriptor.TYPE_INT32, FieldDescriptor.TYPE_ENUM),
    }
    for ours, theirs in pairs:
        for field in ours.fields:
            if field.full_name == "tensorflow.ResourceHandleProto.allowed_devices":
                continue  # TensorFlow has retired it, but old files have it.
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.is_repeated) == (other.number, other.is_repeated), field.full_name
            assert bool(field.containing_oneof) == bool(other.containing_oneof), field.full_name
            assert field.type == other.type or (field.type, other.type) in stand_ins, field.full_name
            if field.enum_type:
                found, expected = ({x.name: x.number for x in f.enum_type.values} for f in (field, other))
                assert expected.items() <= found.items(), field.full_name
            if field.message_type and (field.message_type, other.message_type) not in pairs:
                pairs.append((field.message_type, other.message_type))
    assert len(pairs) > 50
