"""The options of every subcommand."""

import argparse
from collections.abc import Callable
from typing import Any

from tailrace import __version__
from tailrace.cli import option_types, score_options, serve_options

_INPUT_HELP = """\
inputs:
  --input x=x.npy         an array; also x=x.npz (its only array, or the one named x) or x=x.json
  --input 'x=[[1, 2]]'    a value written as JSON
  --input text=hello      text, for a string input; as 'text="a.csv"' if it looks like a path
  --input image=@cat.jpg  a file's bytes, for a string input
  --input inputs.npz      several inputs by name; also a .json file that holds an object
  The name may be left out if there is only one input. Values are converted to the input's dtype,
  unless that would change an integer. With --fetch, names are those of tensors in the graph.
"""
_SHAPE_HELP = """\
  Inputs that are not given are made up: random floats, or ones. Unknown lengths are 1.

shapes of made-up inputs:
  --shape x=8,128         always the same
  --shape x=1:32,128      a length from 1 to 32, drawn for each request; 16:128:16 has a step
  --length n=1:32         a length with a name, drawn once for all that use it, as in --shape x=n,128
"""
_WARM_UP_HELP = """\
  With no --input, each signature is called with the model's own warm-up requests (in
  assets.extra/tf_serving_warmup_requests), or else with made-up inputs. The model's files do not change.
"""


class _Command(argparse.ArgumentParser):
    """Its `switches` are written `--name` or `--name=false`, and never take the next word as their value."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.switches: set[str] = set()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        return super().parse_known_args([f"{x}=true" if x in self.switches else x for x in args], namespace)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tailrace",
        description="Run TensorFlow models without TensorFlow.",
        epilog="See 'tailrace COMMAND --help' for a command's options and examples.",
    )
    parser.add_argument("--version", action="version", version=f"tailrace {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_Command)

    def command(
        name: str, summary: str, path_help: str, examples: list[str], more: str = ""
    ) -> argparse.ArgumentParser:
        epilog = more + "\nexamples:\n" + "\n".join(f"  tailrace {name} {example}" for example in examples)
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=epilog.lstrip("\n"),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.add_argument("path", metavar="PATH", help=path_help)
        sub.add_argument("--tags", metavar="A,B", help="the meta graph, if a SavedModel has several")
        sub.add_argument("--checkpoint", metavar="PREFIX", help="take the variables from this checkpoint")
        sub.add_argument("--json", action="store_true", help="print JSON, and errors as JSON too")
        return sub

    model = "a SavedModel folder, a .pb or .pbtxt graph, or a .meta file"
    inspect = command(
        "inspect",
        "show a model's signatures, variables and ops, or a checkpoint's tensors",
        f"{model}; or a checkpoint",
        ["my_model", "frozen.pb --json", "training/model.ckpt-1000"],
    )
    inspect.add_argument("--all", action="store_true", help="list every variable, however many")
    run = command(
        "run",
        "run a model once and print or save its outputs",
        model,
        [
            "my_model --input x=x.npy --output y.npz",
            "frozen.pb --input 'x:0=[[1, 2, 3]]' --fetch hidden/Relu:0",
        ],
        _INPUT_HELP,
    )
    bench = command(
        "bench",
        "measure a model's latency and memory, and show where a call's time goes",
        model,
        [
            "my_model",
            "my_model --shape x=8,128 --by layer --trace trace.json",
            "my_model --length n=1:8 --length words=4:128 --shape ids=n,words --shape mask=n,words",
            "my_model --input x=x.npy --precision fast",
            "my_model --show kernels",
        ],
        _INPUT_HELP + _SHAPE_HELP,
    )
    compile_ = command(
        "compile",
        "compile a model into the cache, so that later processes start with native code",
        model,
        [
            "my_model",
            "my_model --signature classify --input image=@cat.jpg",
            "my_model --cache code --cpu avx2",
        ],
        _INPUT_HELP + _WARM_UP_HELP,
    )
    compile_.add_argument(
        "--cache", metavar="FOLDER", help="as TAILRACE_CACHE_DIR (default: the user's cache)"
    )
    compile_.add_argument("--cpu", metavar="NAME", help="compile for an older instruction set, such as avx2")
    score = command("score", score_options.SUMMARY, model, score_options.EXAMPLES, score_options.MORE)
    score_options.add_to(score)
    for sub in (run, bench, compile_):
        sub.add_argument("-i", "--input", action="append", default=[], metavar="NAME=VALUE", help="see below")
        option_types.add_precision(sub)
    for sub in (run, bench, compile_, score):
        for verb in ("read", "write"):
            sub.add_argument(
                f"--allow-{verb}",
                action="append",
                default=[],
                metavar="PATH",
                help=f"let the model's ops {verb} this file or folder",
            )
        which = sub.add_mutually_exclusive_group()
        which.add_argument("-s", "--signature", metavar="NAME", help="the signature, if not the default")
        which.add_argument(
            "--fetch", action="append", default=[], metavar="TENSOR", help="compute this tensor"
        )
    run.add_argument("-o", "--output", metavar="FILE", help="save the outputs as .npz, .npy or .json")
    bench.add_argument(
        "--shape", action="append", default=[], metavar="NAME=2,3", help="a made-up input's shape"
    )
    bench.add_argument(
        "--length", action="append", default=[], metavar="NAME=1:32", help="a length that shapes share"
    )
    bench.add_argument(
        "--seconds", type=option_types.seconds, default=1.0, help="how long to measure (default: 1)"
    )
    bench.add_argument(
        "--top",
        type=option_types.count,
        default=20,
        metavar="N",
        help="list the N slowest in each table; 0 lists all in order",
    )
    bench.add_argument(
        "--by",
        choices=["kernel", "layer"],
        default="kernel",
        help="list kernels and nodes, or sum each layer's",
    )
    bench.add_argument("--trace", metavar="FILE", help="write a timeline, as JSON that Perfetto opens")
    bench.add_argument(
        "--show", choices=["graph", "kernels", "schedule", "llvm"], help="print this level of the compiler"
    )
    serve_options.add_command(commands)
    _add_c_config(commands.add_parser)
    _add_worker(commands)
    return parser


def _add_worker(commands: Any) -> None:
    summary = "serve as one task of a cluster, for tailrace's clients and TensorFlow's"
    worker = commands.add_parser(
        "worker",
        help=summary,
        description=f"S{summary[1:]}. If TF_CONFIG is set, it gives the task and its address.",
        epilog="examples:\n  tailrace worker --listen 127.0.0.1:2222\n"
        "  tailrace worker --listen 0.0.0.0:2222 --task 1 --tls-cert w.pem --tls-key w.key --tls-ca ca.pem",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = worker.add_argument
    add("--listen", metavar="HOST:PORT", help="the address to bind (default: a free port on 127.0.0.1)")
    add("--job", metavar="NAME", help="its job (default: worker)")
    add("--task", type=int, metavar="N", help="its index in the job (default: 0)")
    add("--cpus", type=int, default=1, metavar="N", help="the number of logical CPU devices")
    add("--tls-cert", metavar="FILE", help="its certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="the certificate's private key")
    add("--tls-ca", metavar="FILE", help="the authority that has signed clients and other workers")
    add("--tls-name", metavar="NAME", help="the name in other workers' certificates, if not their host")
    add("--insecure", action="store_true", help="allow addresses other than loopback without TLS")
    for verb in ("read", "write"):
        add(f"--allow-{verb}", action="append", default=[], metavar="PATH", help=f"let ops {verb} in here")
    add("--allow-plugins", action="store_true", help="let clients run the ops of installed plugins")
    add(
        "--memory-limit",
        type=option_types.size,
        metavar="SIZE",
        help="such as 8G (default: 80%% of the machine)",
    )
    add("--json", action="store_true", help="print its address as JSON, and errors as JSON too")


def _add_c_config(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    sub = add_parser(
        "c-config",
        help="build libtensorflow.so for C programs, and print the flags that use it",
        description="Build libtensorflow.so and its headers on first use, and print the flags that use them.",
        epilog="examples:\n  cc main.c $(tailrace c-config --cflags --libs)\n"
        '  cmake -B build -DCMAKE_PREFIX_PATH="$(tailrace c-config --prefix)"',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for option, meaning in {
        "--cflags": "the compiler's flags",
        "--libs": "the linker's flags; with no option, both are printed",
        "--prefix": "the folder that holds include/ and lib/",
        "--library": "the library's path, for dlopen",
        "--pkg-config-path": "the folder of tensorflow.pc",
        "--json": "all of these as JSON, and errors as JSON too",
    }.items():
        sub.add_argument(option, action="store_true", help=f"print {meaning}")
    sub.add_argument("--install", metavar="FOLDER", help="build it there, rather than in the user's cache")
