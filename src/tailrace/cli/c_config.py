"""`tailrace c-config`: build the C library if need be, and say how to compile and link against it."""

import argparse
import json
import shlex

from tailrace.capi.build import install


def main(options: argparse.Namespace) -> None:
    installation = install(options.install)
    paths = {
        "prefix": installation.prefix,
        "library": installation.library,
        "pkg_config_path": installation.pkg_config_path,
    }
    flags = {"cflags": installation.cflags, "libs": installation.libs}
    if options.json:
        print(json.dumps(flags | {name: str(path) for name, path in paths.items()}, indent=2))
        return
    chosen = [path for name, path in paths.items() if getattr(options, name)]
    names = [name for name in flags if getattr(options, name)] or ([] if chosen else list(flags))
    if names:
        print(shlex.join(flag for name in names for flag in flags[name]))
    for path in chosen:
        print(path)
