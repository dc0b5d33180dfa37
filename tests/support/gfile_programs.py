"""Small programs on `io.gfile`, each run in a working directory that `outcome` fills."""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

RECORDING = Path(__file__).parents[1] / "storage/recorded_gfile.json"
FILES = {
    "a.txt": b"one\ntwo\r\nthr\ree",
    "b.txt": "naïve\n".encode(),
    "empty": b"",
    ".hidden": b"h",
    "x*y": b"star",
    "dir/c.txt": b"c",
    "dir/sub/d.bin": b"\xff\x00",
}


def steps(g, path, mode, *calls):
    """Each call is a method's name with its arguments. What `write` and `seek` give is left out."""
    file, results = g.GFile(path, mode), []
    for name, *arguments in calls:
        result = attempt(lambda: getattr(file, name)(*arguments))  # noqa: B023
        results.append(None if name in ("write", "seek") and isinstance(result, int) else result)
    file.close()
    return results


def walked(g, *arguments, **keywords):
    return sorted((top, sorted(dirs), sorted(files)) for top, dirs, files in g.walk(*arguments, **keywords))


def each(function, *paths):
    return {f"{function}({path!r})": lambda g, path=path: getattr(g, function)(path) for path in paths}


def pairs(function, *cases):
    return {f"{function}{case}": lambda g, case=case: getattr(g, function)(*case) for case in cases}


PATHS = ("a.txt", "dir", "dir/", "hollow", "gone", "gone/x", "a.txt/x", "./dir//sub/../c.txt", "", b"a.txt")
MOVES = (
    ("a.txt", "new"),
    ("a.txt", "b.txt"),
    ("a.txt", "b.txt", True),
    ("gone", "new"),
    ("gone", "b.txt", True),
    ("a.txt", "gone/new"),
    ("a.txt", "b.txt/new"),
    ("a.txt", "dir", True),
    ("a.txt", "a.txt", True),
    ("dir", "new"),
    ("dir", "hollow", True),
    ("hollow", "dir", True),
    ("dir", "a.txt", True),
    ("dir", "dir/sub/new"),
)
PATTERNS = (
    *(
        "*",
        "*.txt",
        "?.txt",
        "[a-b].txt",
        "[^a].txt",
        "[!a].txt",
        "x\\*y",
        "*/*",
        "*/*/*",
        "dir/**",
        "d*/sub",
    ),
    *("./*.txt", "dir/*.txt", "dir", "a.txt", "dir/c.txt", "gone", "gone/*", "a.txt/*", "[", "*.t?t*", ""),
)

PROGRAMS = {
    **each("exists", *PATHS),
    **each("isdir", *PATHS),
    **each("mkdir", *PATHS),
    **each("makedirs", *PATHS, "p/q/r"),
    **each("remove", *PATHS),
    **each("rmtree", *PATHS),
    **pairs("copy", *MOVES),
    **pairs("rename", *MOVES),
    **pairs(
        "join", ("a", "b", "c"), ("a/", "b"), ("a", "/b"), ("a", ""), ("x://a", "b"), ("x://a/", "b/", "c")
    ),
    **{f"listdir({x!r})": lambda g, x=x: sorted(g.listdir(x)) for x in (*PATHS, ".")},
    **{f"glob({x!r})": lambda g, x=x: sorted(g.glob(x)) for x in PATTERNS},
    **{f"stat({x!r})": lambda g, x=x: (s := g.stat(x)).is_directory or s.length for x in PATHS},
    **{f"read({x!r})": lambda g, x=x: g.GFile(x, "rb").read() for x in (*PATHS, "empty")},
    **{f"write({x!r})": lambda g, x=x: steps(g, x, "w", ("write", "é")) for x in PATHS},
    **{f"append({x!r})": lambda g, x=x: steps(g, x, "ab", ("write", b"+"), ("tell",)) for x in PATHS},
    **{
        f"untouched in mode {x}": lambda g, x=x: steps(g, "a.txt", x)
        for x in ("r", "w", "a", "r+", "w+", "x", "rt")
    },
    **{
        f"both ways in mode {x}": lambda g, x=x: steps(
            g, "a.txt", x, ("write", "zz"), ("flush",), ("read",), ("tell",)
        )
        for x in ("r", "w", "a", "r+", "w+", "a+")
    },
    "several patterns": lambda g: sorted(g.glob(["a*", "dir/c*"])),
    "absolute pattern": lambda g: [os.path.relpath(x) for x in g.glob(os.path.abspath("dir/*.txt"))],
    "file URL": lambda g: g.GFile(f"file://{os.getcwd()}/dir/c.txt").read(),
    "pathlib": lambda g: [
        g.exists(Path("dir")),
        g.GFile(Path("b.txt")).read(),
        sorted(g.listdir(Path("dir"))),
    ],
    "mtime": lambda g: g.stat("a.txt").mtime_nsec // 10**9 == int(os.path.getmtime("a.txt")),
    "walk": lambda g: walked(g, "dir"),
    "walk upwards": lambda g: [top for top, _, _ in g.walk("dir", topdown=False)],
    "walk nothing": lambda g: [walked(g, "gone"), walked(g, "a.txt")],
    "lines": lambda g: [g.GFile("a.txt").readlines(), list(g.GFile("a.txt", "rb"))],
    "text": lambda g: steps(g, "b.txt", "r", ("read", 2), ("tell",), ("read", 99), ("read",), ("readline",)),
    "half a character": lambda g: g.GFile("b.txt").read(3),
    "not text": lambda g: g.GFile("dir/sub/d.bin").read(),
    "seek": lambda g: steps(
        g, "a.txt", "rb", ("seek", 4), ("readline",), ("seek", -2, 1), ("read", 1), ("seek", -3, 2), ("read",)
    ),
    "bad seeks": lambda g: steps(
        g, "a.txt", "rb", ("seek", -1), ("seek", 0, 3), ("seek",), ("seek", 99), ("tell",), ("read", -2)
    ),
    "size": lambda g: steps(g, "new", "w", ("write", "abc"), ("tell",), ("flush",), ("size",), ("seek", 0)),
    "write a number": lambda g: steps(g, "new", "w", ("write", 3), ("write", bytearray(b"ok"))),
    "never closed": lambda g: g.GFile("new", "w").write("kept") and None,
    "attributes": lambda g: [
        (f := g.GFile("a.txt", "rb")).name,
        f.mode,
        f.closed,
        f.seekable(),
        f.close(),
        f.closed,
    ],
    "no descriptor": lambda g: g.GFile("a.txt").fileno(),
}


def attempt(action):
    try:
        return action()
    except Exception as error:
        names = [cls.__name__ for cls in type(error).__mro__]
        return "TypeError" if "TypeError" in names else names[0]


def _contents():
    return {str(x): x.read_bytes() if x.is_file() else None for x in Path().rglob("*")}


def outcome(gfile, name):
    """The result or the class of the error, and what became of each path that changed."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.makedirs("dir/sub")
        os.mkdir("hollow")
        for path, data in FILES.items():
            Path(path).write_bytes(data)
        before = _contents()
        result = attempt(lambda: PROGRAMS[name](gfile))
        after = _contents()
    changes = {x: after.get(x, "gone") for x in sorted(before | after) if before.get(x, 0) != after.get(x, 0)}
    return f"{result!r} {changes!r}" if changes else repr(result)
