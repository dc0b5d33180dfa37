"""A function with attribute parameters is a template: each choice of values makes an instance of it."""

from typing import Any

from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from tailrace.graph.proto.importer import ImportedFunction
from tailrace.graph.proto.messages import function_references

_MOST_INSTANCES = 1024  # A function that calls itself could go on making new ones.


def instance(template: ImportedFunction, attrs: Any) -> ImportedFunction:
    values = {}
    for parameter in template.definition.signature.attr:
        if parameter.name not in attrs and not parameter.HasField("default_value"):
            raise InvalidArgumentError(f"function {template.name!r} needs the attribute {parameter.name!r}")
        values[parameter.name] = attrs.get(parameter.name, parameter.default_value)
    instances = template.derived.setdefault(instance, {})
    key = tuple(value.SerializeToString(deterministic=True) for value in values.values())
    if key not in instances:
        if len(instances) >= _MOST_INSTANCES:
            raise ResourceExhaustedError(f"function {template.name!r} has over {_MOST_INSTANCES} instances")
        instances[key] = ImportedFunction(_substituted(template.definition, values), template.library)
    return instances[key]


def _substituted(template: protos.FunctionDef, values: dict[str, protos.AttrValue]) -> protos.FunctionDef:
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
