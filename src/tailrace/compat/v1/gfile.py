"""`tr.compat.v1.gfile`: `tr.io.gfile` under its first names."""

from collections.abc import Iterator
from typing import Any

from tailrace.api.io import gfile as _gfile

GFile = FastGFile = Open = _gfile.GFile


def Copy(oldpath: Any, newpath: Any, overwrite: bool = False) -> None:
    _gfile.copy(oldpath, newpath, overwrite)


def DeleteRecursively(dirname: Any) -> None:
    _gfile.rmtree(dirname)


def Exists(filename: Any) -> bool:
    return _gfile.exists(filename)


def Glob(filename: Any) -> list[str]:
    return _gfile.glob(filename)


def IsDirectory(dirname: Any) -> bool:
    return _gfile.isdir(dirname)


def ListDirectory(dirname: Any) -> list[str]:
    return _gfile.listdir(dirname)


def MakeDirs(dirname: Any) -> None:
    _gfile.makedirs(dirname)


def MkDir(dirname: Any) -> None:
    _gfile.mkdir(dirname)


def Remove(filename: Any) -> None:
    _gfile.remove(filename)


def Rename(oldname: Any, newname: Any, overwrite: bool = False) -> None:
    _gfile.rename(oldname, newname, overwrite)


def Stat(filename: Any) -> Any:
    return _gfile.stat(filename)


def Walk(top: Any, in_order: bool = True) -> Iterator[Any]:
    return _gfile.walk(top, in_order)
