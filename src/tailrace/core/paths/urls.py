"""URLs as paths. Only text is handled here; `storage` makes the requests."""

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote, unquote

from tailrace.core.errors import InvalidArgumentError, redact

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WEB = re.compile(r"(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?")
_WEB_SCHEMES = ("http", "https")
_HOSTLESS_SCHEMES = ("memory",)


def scheme_of(path: str) -> str:
    """Empty for a plain path."""
    return match[1].lower() if (match := _SCHEME.match(path)) else ""


def is_remote(path: str) -> bool:
    return scheme_of(path) not in ("", "file")


def local_path(path: str) -> str:
    """Without any `file://`."""
    if scheme_of(path) != "file":
        return path
    host, slash, rest = path[len("file://") :].partition("/")
    if host not in ("", "localhost"):
        raise InvalidArgumentError(f"{path} names the host {host!r}", fix="write file:///an/absolute/path")
    return slash + rest or "/"


def join(folder: str, name: str) -> str:
    if not is_remote(folder):
        return os.path.join(folder, name)
    return os.fspath(Url.parse(folder) / name)


def with_ending(prefix: str, ending: str) -> str:
    """Lengthen a path's last name, but never a query string, nor the name of a host or a bucket."""
    if not is_remote(prefix):
        return prefix + ending
    url = Url.parse(prefix)
    names_folder = (prefix.partition("?")[0] if url.is_web else prefix).endswith("/")
    return os.fspath(url / ending if names_folder or not url.name else url.with_name(url.name + ending))


def clean(path: str) -> str:
    """Without `.`, `..`, and doubled or trailing slashes."""
    return re.sub("^//", "/", posixpath.normpath(path)) if path else path


@dataclass(frozen=True, repr=False)
class Url:
    """Has the methods of `pathlib.Path` that formats need, none of which can leave the host or bucket.

    `os.fspath` gives the whole URL, and `str` one that is fit to show.
    """

    scheme: str
    host: str
    path: str  # Clean, and empty or absolute. On the web it is percent-encoded.
    userinfo: str = ""
    query: str = ""
    # The version in which each file was first seen. URLs derived from this one share it.
    pins: dict["Url", Any] = field(default_factory=dict, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, rest = scheme_of(text), text.partition("://")[2]
        if scheme in _WEB_SCHEMES and (match := _WEB.match(rest)):
            userinfo, host, path, query = match.groups("")
            if ":" in host.rpartition("]")[2] and not host.rpartition(":")[2].isdecimal():
                # Likely a password with a slash in it, so no part is shown.
                raise InvalidArgumentError(
                    f"a {scheme}:// URL has a bad port", fix="percent-encode any / ? or # in its password"
                )
            path = quote(path, safe="/%:@!$&'()*+,;=", errors="surrogateescape")
            return cls(scheme, host.lower(), _rooted(path), userinfo, query)
        host, _, path = ("", "", rest) if scheme in _HOSTLESS_SCHEMES else rest.partition("/")
        return cls(scheme, host, _rooted(path))

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB_SCHEMES

    @property
    def origin(self) -> tuple[str, str]:
        return self.scheme, self.host

    @property
    def name(self) -> str:
        name = posixpath.basename(self.path)
        return unquote(name, errors="surrogateescape") if self.is_web else name

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0])

    def __truediv__(self, relative: str | os.PathLike[str]) -> Self:
        names = os.fspath(relative)
        names = quote(names, errors="surrogateescape") if self.is_web else names
        return replace(self, path=_rooted(f"{self.path}/{names}"))

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Self:
        return self.with_name(self.name.removesuffix(self.suffix) + suffix)

    def is_relative_to(self, folder: object) -> bool:
        """Not if a web server might decode the rest of the path into a way out of the folder."""
        if not isinstance(folder, Url) or self.origin != folder.origin:
            return False
        if not f"{self.path}/".startswith(f"{folder.path}/"):
            return False
        names = map(unquote, self.path[len(folder.path) :].split("/")) if self.is_web else ()
        return not any(re.search(r"^\.\.($|[;\s\0])|[/\\]|%[0-9A-Fa-f]{2}", name) for name in names)

    @property
    def bare(self) -> str:
        """Without credentials or a query string."""
        return os.fspath(replace(self, userinfo="", query=""))

    def __fspath__(self) -> str:
        if self.scheme in _HOSTLESS_SCHEMES:
            return f"{self.scheme}://{self.path[1:]}"
        userinfo, query = self.userinfo and f"{self.userinfo}@", self.query and f"?{self.query}"
        return f"{self.scheme}://{userinfo}{self.host}{self.path}{query}"

    def __str__(self) -> str:
        return redact(self.bare)

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"


def _rooted(path: str) -> str:
    return clean(f"/{path}").rstrip("/")
