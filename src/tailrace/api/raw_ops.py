"""`tr.raw_ops`: every op as a function, called as its namesake in `tf.raw_ops` is.

    values, indices = tr.raw_ops.TopKV2(input=scores, k=3)

Inputs may also be given by position. Several outputs come as a named tuple, in which a list of
tensors stays a list. A function is made when it is first wanted, from the op's declaration.
"""

import typing  # Its Any, if imported by name, would hide the op called that.
from collections import namedtuple
from collections.abc import Callable
from inspect import Parameter, Signature
from keyword import iskeyword

import tailrace.ops  # noqa: F401  (Names the op families.)
from tailrace.api.control import graph_scopes
from tailrace.core import dispatch, registry
from tailrace.core.attrs import ANY, REQUIRED, Attr
from tailrace.core.opdef import LABEL, Argument, OpDef

# Where TensorFlow's Python names are not those in its graphs.
_RENAMED = {
    **{
        reduction: {"reduction_indices": "axis"}
        for reduction in ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
    },
    "ExpandDims": {"dim": "axis"},
    "Select": {"t": "x", "e": "y"},
    "Split": {"split_dim": "axis"},
    "SplitV": {"split_dim": "axis"},
    "Squeeze": {"squeeze_dims": "axis"},
    "Where": {"input": "condition"},
}


def __getattr__(name: str) -> Callable[..., typing.Any]:
    find = registry.find_or_discover if name[:1].isupper() else registry.find
    op = None if name.startswith("__") else find(name)
    if op is None:
        raise AttributeError(f"there is no op named {name!r}{registry.broken_plugins()}")
    function = globals()[name] = _function(op)
    return function


def __dir__() -> list[str]:
    return [name for name in registry.all_ops() if not name.startswith("_")]


def _keyword(op: OpDef, name: str) -> str:
    return f"{name}_" if iskeyword(name) or name == "name" else _RENAMED.get(op.name, {}).get(name, name)


def _free_attrs(op: OpDef) -> dict[str, Attr]:
    """Those that the inputs do not imply."""
    implied = {x.count for x in op.inputs} | {x.type for x in op.inputs if not x.is_reference}
    return {name: attr for name, attr in op.attrs.items() if name not in implied}


def _as_attr(value: typing.Any) -> typing.Any:
    """A concrete function stands for its graph, which takes its captures after its arguments."""
    if isinstance(value, list | tuple):
        return type(value)(map(_as_attr, value)) if value and hasattr(value[0], "closure") else value
    return value.closure.function if hasattr(value, "closure") else value


def _function(op: OpDef) -> Callable[..., typing.Any]:
    declared = {_keyword(op, name): name for name in _free_attrs(op)}
    signature = _signature(op)
    title = f"{op.name}_" if iskeyword(op.name) else op.name.replace(">", "_")
    named = namedtuple(title, [x.name for x in op.outputs], rename=True)  # type: ignore[misc]

    def apply(*args: typing.Any, **keywords: typing.Any) -> typing.Any:
        label = {LABEL: keywords.pop(LABEL)} if op.is_plugin and LABEL in keywords else {}
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{op.name}{signature}: {error}") from None
        inputs = [given[_keyword(op, x.name)] for x in op.inputs]
        attrs = {
            name: _as_attr(given[keyword])
            for keyword, name in declared.items()
            if given.get(keyword) is not None or op.attrs[name].default is REQUIRED
        }
        outputs = dispatch.execute_grouped(op, inputs, attrs | label, given.get("name"))
        return named(*outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    if not op.outputs:
        apply = graph_scopes.runnable(apply)
    apply.__name__ = apply.__qualname__ = op.name
    apply.__doc__ = _docstring(op)
    apply.__signature__ = signature  # type: ignore[attr-defined]
    return apply


def _signature(op: OpDef) -> Signature:
    defaults = {name: attr.default for name, attr in _free_attrs(op).items()}
    inputs = [Parameter(_keyword(op, x.name), Parameter.POSITIONAL_OR_KEYWORD) for x in op.inputs]
    attrs = [
        Parameter(_keyword(op, name), Parameter.KEYWORD_ONLY, default=Parameter.empty if x is REQUIRED else x)
        for name, x in defaults.items()
    ]
    return Signature([*inputs, *attrs, Parameter("name", Parameter.KEYWORD_ONLY, default=None)])


def _docstring(op: OpDef) -> str:
    free = _free_attrs(op)
    sections = {
        "Inputs": {_keyword(op, x.name): _describe_argument(x) for x in op.inputs},
        "Attributes": {_keyword(op, name): _describe_attr(attr) for name, attr in free.items()},
        "Implied by the inputs": {
            name: _describe_attr(a) for name, a in op.attrs.items() if name not in free
        },
        "Outputs": {x.name: _describe_argument(x) for x in op.outputs},
    }
    lines = [f"Run TensorFlow's op {op.name}."]
    for title, entries in sections.items():
        if entries:
            lines += ["", f"{title}:", *(f"    {name}: {text}" for name, text in entries.items())]
    return "\n".join(lines)


def _describe_argument(argument: Argument) -> str:
    noun = "variable" if argument.is_reference else "tensor"
    if argument.count:
        return f"a list of {argument.count} {noun}s of type {argument.type}"
    return (
        f"a list of {noun}s of types {argument.type}"
        if argument.is_list
        else f"a {noun} of type {argument.type}"
    )


def _describe_attr(attr: Attr) -> str:
    words = [attr.kind]
    if attr.choices and attr.choices != ANY.members:
        words.append(f"one of {', '.join(map(str, attr.choices))}")
    if attr.minimum is not None:
        words.append(f"at least {attr.minimum}{'' if attr.kind == 'int' else ' long'}")
    return "; ".join(words)
