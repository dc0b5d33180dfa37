"""From the table to C: the public headers, and the source of the library.

Each function that Python implements has a small gate in C. The gate starts the interpreter, or sets the
status to say why it could not, and then passes the call on through cffi, unless a `tr_try_` function
of `native/deferred_ops.c` can answer it.
"""

import io
import os
import re
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout

from tailrace.capi import table
from tailrace.capi.table import NATIVE, CFunction, CHeader
from tailrace.core.process.extras import require

TENSORFLOW_VERSION = "2.22.1"
MODULE = "_tailrace_capi"
_STRINGS = "tensorflow/core/platform/ctstring.h"
_WIDTH = 110
_SOURCES = ("shared.h", "structs.c", "tensors.c", "startup.c", "deferred_ops.c")

# What cffi must know of types that the table does not define.
_FOREIGN_TYPES = "typedef struct { ...; } TF_TString; typedef int... TF_TString_Type;"
# TensorFlow declares these in C++, so programs that were compiled with its headers ask for them so.
_MANGLED = {
    "TFE_HandleToDLPack": "_ZN10tensorflow18TFE_HandleToDLPackEP16TFE_TensorHandleP10TSL_Status",
    "TFE_HandleFromDLPack": "_ZN10tensorflow20TFE_HandleFromDLPackEPvP10TSL_StatusP11TFE_Context",
    "TFE_CallDLManagedTensorDeleter": "_ZN10tensorflow30TFE_CallDLManagedTensorDeleterEPv",
}


def header_files() -> dict[str, str]:
    """The text of each, by its path under the include folder."""
    return {x.path: _header(x) for x in table.headers()} | {_STRINGS: (NATIVE / "ctstring.h").read_text()}


def _header(header: CHeader) -> str:
    guard = re.sub(r"\W", "_", header.path).upper() + "_"  # Clients test for these.
    opening = f"namespace {header.namespace} {{\n" if header.namespace else ""
    lines = [
        "// Part of tailrace's libtensorflow. It is generated, so edits will be lost.",
        f"#ifndef {guard}\n#define {guard}\n",
        *map(_include, header.includes),
        f'\n#ifdef __cplusplus\n{opening}extern "C" {{\n#endif\n',
        *(x if isinstance(x, str) else _exported(x) for x in header.items),
        f"\n#ifdef __cplusplus\n{'}}' if opening else '}'}\n#endif\n#endif\n",
    ]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


def _include(name: str) -> str:
    if name.startswith("<"):
        return f"#include {name}"
    return f'#include "{name if name.startswith("tensorflow/") else f"tensorflow/c/{name}"}"'


def _exported(function: CFunction) -> str:
    return textwrap.fill(f"TF_CAPI_EXPORT {function.prototype()};", _WIDTH, subsequent_indent="    ")


def library_source(python: str, search_path: Sequence[str], has_user_site: bool) -> str:
    """For the environment whose interpreter is `python`, with these folders searched first."""
    functions = [x for x in table.functions().values() if x.is_python]
    builder = require("cffi", "the C library").FFI()
    builder.cdef(_declarations(functions))
    settings = {
        "VERSION": _literal(f"{TENSORFLOW_VERSION}+tailrace"),
        "FINGERPRINT": _literal(table.fingerprint()),
        "PYTHON": _literal(python),
        "SEARCH_PATH": ", ".join([*map(_literal, search_path), "NULL"]),
        "HAS_USER_SITE": int(has_user_site),
        "MODULES": ", ".join(map(_literal, table.modules())),
    }
    tried = re.findall(r"bool tr_try_(\w+)", (NATIVE / "deferred_ops.c").read_text())
    parts = [
        *(f"#define TR_{name} {value}" for name, value in settings.items()),
        *(_include(header.path) for header in table.headers()),
        *((NATIVE / name).read_text() for name in _SOURCES),
        *(_gate(x, x.name in tried) for x in functions),
    ]
    builder.set_source(MODULE, "\n".join(parts), compiler_verbose=False)
    builder.embedding_init_code("")
    with redirect_stdout(io.StringIO()):
        builder.emit_c_code(source := io.StringIO())
    return source.getvalue()


def _declarations(implemented: Sequence[CFunction]) -> str:
    """The C that Python sees."""
    items = [x for header in table.headers() for x in header.items]
    types = [x for x in items if isinstance(x, str) and x.startswith("typedef")]
    return "\n".join(
        [
            _FOREIGN_TYPES,
            *(re.sub(r" TF_DEFAULT\(\w+\)", "", text) for text in types),
            *(f"{x.prototype()};" for x in table.functions().values() if x.module == "C"),
            (NATIVE / "shared.h").read_text(),
            *(f'extern "Python" {x.prototype("py_")};' for x in implemented),
        ]
    )


def _gate(function: CFunction, is_tried: bool) -> str:
    entered = f"tr_enter({table.modules().index(function.module)}, {function.status or 'NULL'})"
    arguments, is_void = [x.name for x in function.parameters], function.result == "void"
    call = f"py_{function.name}({', '.join(arguments)})"
    if is_tried:
        given = ", ".join(arguments if is_void else ["&tr_result", *arguments])
        entered += f" && !TR_TRY(tr_try_{function.name}({given}))"
    if is_void:
        body = f"if ({entered}) {call};"
    else:
        body = (
            f"{function.result} tr_result = {{{function.failure}}};\n  return {entered} ? {call} : tr_result;"
        )
    body = f"TR_UNWATCHED;\n  TR_TO_NEAREST;\n  {body}"
    source = f"static {function.prototype('py_')};\n{function.prototype()} {{\n  {body}\n}}"
    if alias := _MANGLED.get(function.name):
        source += (
            f'\nTF_CAPI_EXPORT __typeof__({function.name}) {alias} __attribute__((alias("{function.name}")));'
        )
    return source


def _literal(text: str) -> str:
    """Whatever the text, it stays a string."""
    return '"' + re.sub(rb"[^\w/.+ -]", lambda byte: b"\\%03o" % byte[0][0], os.fsencode(text)).decode() + '"'
