"""The lists of ops and kernels, and the libraries that would add to them."""

import os
from collections.abc import Iterable

from tailrace.api import plugins
from tailrace.api.plugins.ops import load_op_library
from tailrace.capi.boundary import NULL, Calls, Pointer, Unfinished, exported
from tailrace.capi.values import items
from tailrace.core import protos, registry
from tailrace.core.dtypes import DType
from tailrace.core.errors import NotFoundError, UnimplementedError
from tailrace.graph.proto.messages import encode_attr
from tailrace.runtime.eager.op_builder import AttrBuilder


class PluginLibrary:
    """A plugin that has been loaded. It stays so after its handle is deleted."""


class UnfinishedAttrs(AttrBuilder, Unfinished):
    pass


Calls(PluginLibrary).deleter("TF_DeleteLibraryHandle")
Calls(PluginLibrary).deleter("TF_DeletePluggableDeviceLibraryHandle")

builders = Calls(UnfinishedAttrs)
builders.constructor("TF_NewAttrBuilder", str)
builders.deleter("TF_DeleteAttrBuilder")
builders.method("TF_AttrBuilderSetType", "set_type", str, DType)


def check_exists(path: str) -> None:
    if not os.path.isfile(path):
        raise NotFoundError(f"there is no plugin at {path!r}")


@exported
def TF_LoadLibrary(path: str) -> PluginLibrary:
    load_op_library(path)


@exported
def TF_RegisterFilesystemPlugin(path: str) -> None:
    check_exists(path)
    raise UnimplementedError(
        f"cannot load {path!r}: such a plugin links against TensorFlow's C++ runtime, which is not here",
        fix="install the filesystem's fsspec package, or a tailrace plugin for it",
    )


@exported
def TF_GetOpList(library: Pointer) -> Pointer:
    """Only graph optimizers can be loaded, and they declare no ops."""
    return NULL, 0, NULL


@exported
def TF_GetAllOpList() -> bytes:
    return plugins.op_list().SerializeToString()


def _kernel_list(kernels: Iterable[plugins.KernelDef]) -> bytes:
    listed = protos.KernelList()
    for x in kernels:
        kernel = listed.kernel.add(op=x.op, device_type=x.device_type, label=x.label, priority=x.priority)
        for name, allowed in x.constraints.items():
            kernel.constraint.add(name=name, allowed_values=encode_attr("list(type)", allowed))
    return listed.SerializeToString()


@exported
def TF_GetAllRegisteredKernels() -> bytes:
    return _kernel_list(plugins.kernels())


@exported
def TF_GetRegisteredKernelsForOp(name: str) -> bytes:
    return _kernel_list(plugins.kernels(name) if registry.find_or_discover(name) else ())


@exported
def TF_OpIsStateful(name: str) -> bool:
    return plugins.op_def(name).is_stateful


@exported
def TF_AttrBuilderSetTypeList(builder: UnfinishedAttrs, name: str, types: Pointer, count: int) -> None:
    builder.set_type_list(name, items(types, count))


@exported
def TF_AttrBuilderCheckCanRunOnDevice(builder: UnfinishedAttrs, device_type: str) -> None:
    if builder.error:
        raise builder.error
    builder.check_can_run_on(device_type)
