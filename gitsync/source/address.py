"""Where a git URL points."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from gitsync.model.errors import GitsyncError, NotFetched

_HOST = r"[A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\]"
_URL = re.compile(rf"(https?|ssh)://(?:[^/@?#\\\s]+@)?({_HOST})(?::(\d{{1,5}}))?(?=/|$)")
_SCP = re.compile(rf"(?:[A-Za-z0-9_][^/@:\s]*@)?({_HOST}):(?!:|//)")


@dataclass(frozen=True)
class Address:
    protocol: str  # https, http, ssh or file.
    host: str
    port: str
    prefix: str  # All that comes before the path.
    path: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Parses strictly, so that git and this class cannot disagree about the host."""
        if url.isprintable():
            if url.startswith(("/", "file:///")):
                prefix = "" if url.startswith("/") else "file://"
                return cls("file", "", "", prefix, url.removeprefix(prefix))
            if (found := _URL.match(url)) and not _hides_host(found[0]):
                return cls(found[1], found[2].lower(), found[3] or "", found[0], url[found.end() :])
            if found := _SCP.match(url):
                return cls("ssh", found[1].lower(), "", found[0], url[found.end() :])
        raise GitsyncError(
            "not a usable git URL",
            remedy="Write https://HOST/PATH, ssh://USER@HOST/PATH, USER@HOST:PATH or a full path.",
        )

    @property
    def url(self) -> str:
        return self.prefix + self.path

    @property
    def has_password(self) -> bool:
        return "://" in self.prefix and bool(urlsplit(self.prefix).password)

    @property
    def web_origin(self) -> str:
        """The one place that may be given this repository's token."""
        if self.protocol == "ssh":
            return f"https://{self.host}"
        return f"{self.protocol}://{self.host}" + (f":{self.port}" if self.port else "")

    def join(self, url: str) -> "Address":
        """A submodule's address: `../lib.git` is beside this repository."""
        if not url.startswith(("./", "../")):
            return Address.parse(url)
        path = posixpath.normpath(posixpath.join(self.path.lstrip("/"), url))
        if path.split("/")[0] == "..":
            raise GitsyncError(
                "its relative URL climbs above the host", remedy="Correct it in .gitmodules."
            )
        return Address.parse(self.prefix + ("/" if self.path.startswith("/") else "") + path)

    def reach(
        self, url: str, allowed_hosts: Iterable[str], parent: "Address | None" = None
    ) -> "Address":
        """An address that this repository's content names, if it may be fetched."""
        parent = parent or self
        address = parent.join(url)
        if address.has_password:
            raise GitsyncError(
                "its URL contains a password", remedy="Remove it from the repository."
            )
        if address.protocol == "file":
            if parent.protocol == "file":
                return address
            raise GitsyncError(
                "a remote repository cannot use a local path", remedy="Give its URL."
            )
        hosts = {self.host, *(host.lower() for host in allowed_hosts)}
        if hosts.isdisjoint((address.host, f"{address.host}:{address.port}")):
            raise NotFetched(
                f"its host {address.host} is not allowed",
                remedy="If you trust it, add it to the repository's `allowed_hosts`.",
            )
        return address


def without_user(text: str) -> str:
    """Removes the user from URLs in a message, as people put tokens there."""
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)


def _hides_host(prefix: str) -> bool:
    """Whether percent-decoding, which git does to an SSH URL, would change its host."""
    return (
        prefix.startswith("ssh")
        and any(character in prefix.partition("@")[0] for character in "%[")
        and "@" in prefix
    )
