"""Import a GraphDef."""

from tailrace.capi.boundary import Calls, Pointer, Unfinished, encoded, exported, ffi
from tailrace.capi.held_graphs import Endpoint, HeldGraph, handle_of, output_of, tensor_at
from tailrace.capi.values import checked, write
from tailrace.core.errors import InvalidArgumentError
from tailrace.graph.build.symbolic import Operation
from tailrace.graph.proto.merging import ImportOptions, ImportResults, import_graph, split_name


class UnfinishedImportOptions(ImportOptions, Unfinished):
    pass


class Results:
    """As the arrays that C is lent."""

    def __init__(self, results: ImportResults) -> None:
        self.outputs = ffi.new("TF_Output[]", list(map(output_of, results.tensors)))
        self.operations = ffi.new("TF_Operation*[]", list(map(handle_of, results.operations)))
        unused = [(x[1:], -1) if x.startswith("^") else split_name(x) for x in results.unused_mappings]
        self._texts = [ffi.new("char[]", encoded(name)) for name, _ in unused]
        self.names = ffi.new("const char*[]", self._texts)
        self.indexes = ffi.new("int[]", [index for _, index in unused])


import_options = Calls(UnfinishedImportOptions)
import_options.constructor("TF_NewImportGraphDefOptions")
import_options.deleter("TF_DeleteImportGraphDefOptions")
import_options.setter("TF_ImportGraphDefOptionsSetPrefix", "prefix", str)
import_options.setter("TF_ImportGraphDefOptionsSetDefaultDevice", "default_device", str)
import_options.setter("TF_ImportGraphDefOptionsSetUniquifyNames", "uniquify_names", bool)
import_options.setter("TF_ImportGraphDefOptionsSetUniquifyPrefix", "uniquify_prefix", bool)
import_options.setter("TF_ImportGraphDefOptionsSetValidateColocationConstraints", "validate_colocation", bool)
Calls(Results).deleter("TF_DeleteImportGraphDefResults")


@exported
def TF_ImportGraphDefOptionsAddInputMapping(
    options: UnfinishedImportOptions, name: str, index: int, tensor: Endpoint
) -> None:
    options.input_map[f"{name}:{index}"] = tensor_at(tensor)


@exported
def TF_ImportGraphDefOptionsRemapControlDependency(
    options: UnfinishedImportOptions, name: str, operation: Operation
) -> None:
    options.control_map[name] = operation


@exported
def TF_ImportGraphDefOptionsAddControlDependency(
    options: UnfinishedImportOptions, operation: Operation
) -> None:
    options.control_dependencies.append(operation)


@exported
def TF_ImportGraphDefOptionsAddReturnOutput(options: UnfinishedImportOptions, name: str, index: int) -> None:
    options.return_tensors.append(f"{name}:{index}")


@exported
def TF_ImportGraphDefOptionsNumReturnOutputs(options: UnfinishedImportOptions) -> int:
    return len(options.return_tensors)


@exported
def TF_ImportGraphDefOptionsAddReturnOperation(options: UnfinishedImportOptions, name: str) -> None:
    options.return_operations.append(name)


@exported
def TF_ImportGraphDefOptionsNumReturnOperations(options: UnfinishedImportOptions) -> int:
    return len(options.return_operations)


@exported
def TF_GraphImportGraphDefWithResults(
    held: HeldGraph, graph_def: bytes, options: UnfinishedImportOptions | None
) -> Results:
    if options and options.error:
        raise options.error
    with held.lock:
        held.is_imported = True
        return Results(import_graph(held.graph, graph_def, options))


@exported
def TF_GraphImportGraphDef(
    held: HeldGraph, graph_def: bytes, options: UnfinishedImportOptions | None
) -> None:
    TF_GraphImportGraphDefWithResults(held, graph_def, options)


@exported
def TF_GraphImportGraphDefWithReturnOutputs(
    held: HeldGraph, graph_def: bytes, options: UnfinishedImportOptions, outputs: Pointer, count: int
) -> None:
    if count != len(options.return_tensors):
        raise InvalidArgumentError(f"the options ask for {len(options.return_tensors)} outputs, not {count}")
    checked(outputs, count)
    results = TF_GraphImportGraphDefWithResults(held, graph_def, options)
    write(outputs, list(results.outputs))


def _lend(array: Pointer, count: Pointer, pointer: Pointer) -> None:
    write(count, [len(array)])
    write(pointer, [array])


@exported
def TF_ImportGraphDefResultsReturnOutputs(results: Results, count: Pointer, outputs: Pointer) -> None:
    _lend(results.outputs, count, outputs)


@exported
def TF_ImportGraphDefResultsReturnOperations(results: Results, count: Pointer, operations: Pointer) -> None:
    _lend(results.operations, count, operations)


@exported
def TF_ImportGraphDefResultsMissingUnusedInputMappings(
    results: Results, count: Pointer, names: Pointer, indexes: Pointer
) -> None:
    _lend(results.names, count, names)
    _lend(results.indexes, count, indexes)
