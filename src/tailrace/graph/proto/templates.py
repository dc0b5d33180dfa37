"""A function with attribute parameters is a template: each choice of values makes an instance of it."""

from typing import Any

from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError
from tailrace.graph.proto.messages import function_references


def parameter_values(template: protos.FunctionDef, attrs: Any) -> dict[str, protos.AttrValue]:
    values, signature = {}, template.signature
    for parameter in signature.attr:
        if parameter.name not in attrs and not parameter.HasField("default_value"):
            raise InvalidArgumentError(f"function {signature.name!r} needs the attribute {parameter.name!r}")
        values[parameter.name] = attrs.get(parameter.name, parameter.default_value)
    return values


def instantiated(template: protos.FunctionDef, values: dict[str, protos.AttrValue]) -> protos.FunctionDef:
    definition = protos.FunctionDef()
    definition.CopyFrom(template)
    signature = definition.signature
    del signature.attr[:]
    for argument in (*signature.input_arg, *signature.output_arg):
        if argument.type_attr in values:
            argument.type, argument.type_attr = values[argument.type_attr].type, ""
    for node_def in definition.node_def:
        for holder in (node_def, *function_references(node_def)):
            for attr in holder.attr.values():
                if attr.placeholder in values:
                    attr.CopyFrom(values[attr.placeholder])
    return definition
