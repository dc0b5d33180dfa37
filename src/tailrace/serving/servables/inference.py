"""The rules of Predict, Classify, Regress, MultiInference and GetModelMetadata, for both protocols.

Each function checks a decoded request and gives a Call, which the scheduler runs. None does slow work.
The codes, and the start of each message, are TF Serving's, since clients match on them.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.caches import BoundedCache
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    UnimplementedError,
    listing,
)
from tailrace.core.protos.serving import GetModelMetadataResponse, SignatureDefMap
from tailrace.formats import saved_model_names
from tailrace.formats.tensors import decode_tensor
from tailrace.formats.warm_up_requests import examples_of as examples_of
from tailrace.saving.load.loaded_graph import INTERNAL_SIGNATURES
from tailrace.serving import metrics
from tailrace.serving.servables.endpoint import Endpoint, Names
from tailrace.serving.settings import Batching

_Result = TypeVar("_Result")

DEFAULT_SIGNATURE = saved_model_names.DEFAULT_SERVING_SIGNATURE_DEF_KEY
PREDICT = saved_model_names.PREDICT_METHOD_NAME
CLASSIFY = saved_model_names.CLASSIFY_METHOD_NAME
REGRESS = saved_model_names.REGRESS_METHOD_NAME
_METADATA_FIELD = "signature_def"
_MOST_CHARACTERS_ECHOED = 200
_WITHOUT_THE_CHECK = "choose another signature, or serve without --enable_signature_method_name_check"


class Served(Protocol):
    """What these rules need of a Servable."""

    name: str
    version: int
    checks_method_names: bool
    batching: Batching | None  # if it has its own
    signature_defs: Mapping[str, Any]
    plans: BoundedCache[Hashable, Any]  # for each form of request that has passed the checks

    def endpoint(self, feeds: Names, fetches: Names) -> Endpoint: ...


class Call(Generic[_Result]):
    """It keeps its servable alive. `finish` makes the result from the endpoint's outputs."""

    __slots__ = ("api", "arguments", "endpoint", "finish", "servable")

    def __init__(
        self,
        servable: Served,
        api: str,
        endpoint: Endpoint,
        arguments: Sequence[Array],
        finish: Callable[[Sequence[Array]], _Result],
    ) -> None:
        self.servable, self.api, self.endpoint = servable, api, endpoint
        self.arguments, self.finish = arguments, finish


class Classified(NamedTuple):
    """Each is [examples, classes]. At least one is there."""

    labels: Array | None
    scores: Array | None


class _PredictPlan(NamedTuple):
    feeds: Names
    fetches: Names
    keys: list[str]  # one for each feed
    defaults: dict[str, Array]  # of the inputs that are left out
    finish: Callable[[Sequence[Array]], dict[str, Array]]


class _Task(NamedTuple):
    feed: str
    fetches: dict[str, str]  # by key
    finish: Callable[[Mapping[str, Array], int], Any]  # from the outputs by key, and the number of examples


def predict_signature(servable: Served, name: str) -> Any:
    return find_signature(servable, name, FailedPreconditionError, 'Serving signature key "{}" not found.')


def predict(
    servable: Served, signature_name: str, inputs: Mapping[str, Array], output_filter: Collection[str] = ()
) -> Call[dict[str, Array]]:
    form = (signature_name, *inputs, None, *output_filter)
    if (plan := servable.plans.get(form)) is None:
        signature = predict_signature(servable, signature_name)
        if servable.checks_method_names and signature.method_name not in (PREDICT, CLASSIFY, REGRESS):
            raise InternalError(
                "Expected prediction signature method_name to be one of "
                f"{{{PREDICT}, {CLASSIFY}, {REGRESS}}}. Was: {signature.method_name}",
                fix=_WITHOUT_THE_CHECK,
            )
        plan = servable.plans.put(form, _plan_prediction(signature, inputs, output_filter))
    feeds, fetches, keys, defaults, finish = plan
    if defaults:
        inputs = {**defaults, **inputs}
    return Call(servable, "Predict", servable.endpoint(feeds, fetches), [inputs[key] for key in keys], finish)


def whole_endpoint(servable: Served, signature_name: str) -> Endpoint:
    """The one that a request without an output filter runs."""
    signature = predict_signature(servable, signature_name)
    plan = _plan_prediction(signature, signature.inputs, ())
    return servable.endpoint(plan.feeds, plan.fetches)


def by_input_key(servable: Served, signature_name: str, per_feed: Sequence[_Result]) -> dict[str, _Result]:
    """Something for each feed of that endpoint, such as its arguments, under the keys of a request."""
    signature = predict_signature(servable, signature_name)
    plan = _plan_prediction(signature, signature.inputs, ())
    return {
        key: per_feed[plan.feeds.index(_tensor_name(signature.inputs, key))]
        for key in sorted(signature.inputs)
    }


def classify(servable: Served, signature_name: str, examples: Array) -> Call[Classified]:
    return _single_task(servable, "Classify", _classification, signature_name, examples)


def regress(servable: Served, signature_name: str, examples: Array) -> Call[Array]:
    """Its result has a float32 for each example."""
    return _single_task(servable, "Regress", _regression, signature_name, examples)


def multi_inference(
    servable: Served, tasks: Sequence[Any], examples: Array
) -> Call[list[Classified | Array]]:
    """All the tasks share one run of the graph."""
    if not tasks:
        raise InvalidArgumentError("There are no tasks in the request", fix="add an InferenceTask")
    planned: dict[str, _Task] = {}
    for task in tasks:
        if not task.model_spec.name:
            raise InvalidArgumentError("Found ModelSpec with an empty model name.")
        if task.model_spec.name != tasks[0].model_spec.name:
            raise InvalidArgumentError(
                "All ModelSpecs in a MultiInferenceRequest must access the same model name."
            )
        if (name := task.model_spec.signature_name or DEFAULT_SIGNATURE) in planned:
            raise InvalidArgumentError(f"Duplicate evaluation of signature: {name}")
        missing = "Requested signature not found in model graph: {}"
        signature = find_signature(servable, name, InvalidArgumentError, missing)
        if task.method_name not in (CLASSIFY, REGRESS):
            raise UnimplementedError(
                f"Unsupported signature method_name: {_echo(task.method_name)}",
                fix=f"use {CLASSIFY} or {REGRESS}",
            )
        planned[name] = (_classification if task.method_name == CLASSIFY else _regression)(
            servable, signature
        )
    return _call_tasks(servable, "MultiInference", list(planned.values()), examples, list)


def metadata(servable: Served, fields: Collection[str] = (_METADATA_FIELD,)) -> Any:
    """A GetModelMetadataResponse."""
    fix = f"ask for {_METADATA_FIELD}"
    if not fields:
        raise InvalidArgumentError(
            "GetModelMetadataRequest must specify at least one metadata_field", fix=fix
        )
    for field in fields:
        if field != _METADATA_FIELD:
            raise InvalidArgumentError(f"Metadata field {_echo(field)} is not supported", fix=fix)
    response, signatures = GetModelMetadataResponse(), SignatureDefMap()
    for name, signature in servable.signature_defs.items():
        signatures.signature_def[name].ParseFromString(signature.SerializeToString())
    response.model_spec.name, response.model_spec.version.value = servable.name, servable.version
    response.metadata[_METADATA_FIELD].Pack(signatures, deterministic=True)
    return response


def find_signature(servable: Served, name: str, error: Callable[..., Exception], message: str) -> Any:
    """Each API has its own error for a missing one."""
    if (name := name or DEFAULT_SIGNATURE) not in servable.signature_defs or name in INTERNAL_SIGNATURES:
        public = sorted(servable.signature_defs.keys() - INTERNAL_SIGNATURES)
        raise error(message.format(_echo(name)), fix=f"set signature_name to one of {listing(public)}")
    return servable.signature_defs[name]


def _plan_prediction(signature: Any, given: Collection[str], output_filter: Collection[str]) -> _PredictPlan:
    _check_input_keys(signature, set(given))
    wanted: dict[str, str] = {}
    for key in output_filter or sorted(signature.outputs):
        if key not in signature.outputs:
            raise InvalidArgumentError(
                f"output tensor alias not found in signature: {_echo(key)} "
                f"Outputs expected to be in the set {_braced(signature.outputs)}."
            )
        if key in wanted:
            raise InvalidArgumentError(f"duplicate output tensor alias: {key}")
        wanted[key] = _tensor_name(signature.outputs, key)
    names = {key: _tensor_name(signature.inputs, key) for key in sorted(signature.inputs)}
    key_of = {name: key for key, name in names.items()}  # Of two keys for one tensor, the later counts.
    feeds, fetches = tuple(sorted(key_of)), tuple(sorted(set(wanted.values())))
    positions = [(key, fetches.index(name)) for key, name in wanted.items()]
    return _PredictPlan(
        feeds,
        fetches,
        [key_of[name] for name in feeds],
        {key: decode_tensor(signature.defaults[key]) for key in names if key not in given},
        lambda outputs: {key: outputs[k] for key, k in positions},
    )


def _check_input_keys(signature: Any, given: set[str]) -> None:
    keys = set(signature.inputs)
    extra, missing = given - keys, keys - given - set(signature.defaults)
    if len(given) > len(keys) or (len(given) < len(keys) and not signature.defaults):
        raise InvalidArgumentError(
            f"input size does not match signature: {len(given)}!={len(keys)} "
            f"len({_braced(given)}) != len({_braced(keys)}). "
            f"Sent extra: {_braced(extra)}. Missing but required: {_braced(missing)}."
        )
    fix = f"the signature's inputs are {listing(sorted(keys))}"
    if missing:
        raise InvalidArgumentError(
            f"Signature input alias: {min(missing)}(feed name: {signature.inputs[min(missing)].name}) "
            "not found in request and no default value provided.",
            fix=fix,
        )
    if extra:
        raise InvalidArgumentError(f"Inputs contains invalid name. Sent extra: {_braced(extra)}.", fix=fix)


def _tensor_name(infos: Any, key: str) -> str:
    if not (name := str(infos[key].name)):
        raise InvalidArgumentError(
            f"{key!r} is a sparse, ragged or other composite tensor, which the protocol cannot carry",
            fix="export its parts as dense tensors, or leave an output out with output_filter",
        )
    return name if ":" in name else f"{name}:0"


def _single_task(
    servable: Served, api: str, plan: Callable[[Served, Any], _Task], signature_name: str, examples: Array
) -> Call[Any]:
    if (task := servable.plans.get((plan, signature_name))) is None:
        missing = "No signature was found with the name: {}"
        task = plan(servable, find_signature(servable, signature_name, InvalidArgumentError, missing))
        servable.plans.put((plan, signature_name), task)
    return _call_tasks(servable, api, [task], examples, next)


def _call_tasks(
    servable: Served, api: str, tasks: Sequence[_Task], examples: Array, gather: Callable[[Any], _Result]
) -> Call[_Result]:
    if not (count := len(examples)):
        raise InvalidArgumentError("Input is empty.", fix="send at least one example")
    metrics.record_examples(servable.name, count)
    feeds = tuple(sorted({task.feed for task in tasks}))
    fetches = tuple(sorted({name for task in tasks for name in task.fetches.values()}))

    def finish(outputs: Sequence[Array]) -> _Result:
        found = dict(zip(fetches, outputs, strict=True))
        return gather(x.finish({key: found[name] for key, name in x.fetches.items()}, count) for x in tasks)

    return Call(servable, api, servable.endpoint(feeds, fetches), [examples] * len(feeds), finish)


def _classification(servable: Served, signature: Any) -> _Task:
    _check_method(servable, signature, "classification", CLASSIFY)
    _check(len(signature.inputs) == 1, "Expected one input Tensor.", signature)
    count = len(signature.outputs)
    _check(count in (1, 2), f"Expected one or two output Tensors, found {count}", signature)
    _check("inputs" in signature.inputs, "No classification inputs found in SignatureDef", signature)
    keys = [key for key in ("classes", "scores") if key in signature.outputs]
    lacking = 'Expected classification signature outputs to contain at least one of "classes" or "scores".'
    _check(bool(keys), lacking, signature)
    fetches = {key: _tensor_name(signature.outputs, key) for key in keys}
    return _Task(_tensor_name(signature.inputs, "inputs"), fetches, _classified)


def _regression(servable: Served, signature: Any) -> _Task:
    _check_method(servable, signature, "regression", REGRESS)
    _check(len(signature.inputs) == 1, "Expected one input Tensor.", signature)
    _check(len(signature.outputs) == 1, "Expected one output Tensor.", signature)
    _check("inputs" in signature.inputs, "No regression inputs found in SignatureDef", signature)
    _check("outputs" in signature.outputs, "No regression outputs found in SignatureDef", signature)
    fetches = {"outputs": _tensor_name(signature.outputs, "outputs")}
    return _Task(_tensor_name(signature.inputs, "inputs"), fetches, _regressed)


def _check_method(servable: Served, signature: Any, kind: str, method: str) -> None:
    if servable.checks_method_names and signature.method_name != method:
        raise InvalidArgumentError(
            f"Expected {kind} signature method_name to be {method}. Was: {signature.method_name}",
            fix=_WITHOUT_THE_CHECK,
        )


def _check(is_met: bool, cause: str, signature: Any) -> None:
    if not is_met:
        inputs, outputs = listing(sorted(signature.inputs)), listing(sorted(signature.outputs))
        raise InvalidArgumentError(
            cause, fix=f"this signature takes {inputs} and gives {outputs}; choose another, or use Predict"
        )


def _classified(outputs: Mapping[str, Array], count: int) -> Classified:
    for key, x in outputs.items():
        dtype = dtypes.string if key == "classes" else dtypes.float32
        if x.ndim != 2:
            raise InvalidArgumentError(f"Expected Tensor shape: [batch_size num_classes] but got {_shape(x)}")
        if x.dtype != dtype.numpy:
            raise InvalidArgumentError(f"Expected {key} Tensor of {_enum_name(dtype)}. Got: {_type_of(x)}")
        if len(x) != count:
            raise InvalidArgumentError(f"Expected {key} output batch size of {count}. Got: {len(x)}")
    if len(set(widths := [x.shape[1] for x in outputs.values()])) > 1:
        raise InvalidArgumentError(
            f"Tensors class and score should match in dim_size(1). Got {widths[0]} vs. {widths[1]}"
        )
    return Classified(outputs.get("classes"), outputs.get("scores"))


def _regressed(outputs: Mapping[str, Array], count: int) -> Array:
    x = outputs["outputs"]
    if not x.ndim or x.shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(
            f"Expected output Tensor shape to be either [batch_size] or [batch_size, 1] but got {_shape(x)}"
        )
    if len(x) != count:
        raise InvalidArgumentError(f"Input batch size did not match output batch size: {count} vs. {len(x)}")
    if x.dtype != np.float32:
        raise InvalidArgumentError(f"Expected output Tensor of DT_FLOAT.  Got: {_type_of(x)}")
    return x.reshape(-1)


def _shape(x: Array) -> str:
    return f"[{','.join(map(str, x.shape))}]"


def _enum_name(dtype: DType) -> str:
    numbers = protos.TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
    return str(numbers[dtype.as_datatype_enum].name)


def _type_of(x: Array) -> str:
    return _enum_name(dtypes.from_numpy(x.dtype))


def _braced(keys: Iterable[str]) -> str:
    return "{" + _echo(",".join(sorted(keys))) + "}"


def _echo(text: str) -> str:
    """A client's text may be of any length."""
    return text if len(text) <= _MOST_CHARACTERS_ECHOED else text[:_MOST_CHARACTERS_ECHOED] + "..."
