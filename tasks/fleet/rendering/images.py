"""Takes a container image reference apart, so that one part can be overridden."""

import re
from typing import NamedTuple, Self

_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9a-fA-F]{32,}")
_NAME = re.compile(r"[A-Za-z0-9\[][\w.:\[\]/-]*", re.ASCII)


class Image(NamedTuple):
    registry: str
    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError`. Fills in no default registry or tag."""
        name, at, digest = text.partition("@")
        colon = tag = ""
        if ":" in name.rpartition("/")[2]:
            name, colon, tag = name.rpartition(":")
        first, slash, rest = name.partition("/")
        registry, repository = (
            (first, rest) if slash and (set(first) & {".", ":"} or first == "localhost") else ("", name)
        )
        if (
            not _NAME.fullmatch(name)
            or not all(repository.split("/"))
            or (colon and not _TAG.fullmatch(tag))
            or (at and not _DIGEST.fullmatch(digest))
        ):
            raise ValueError("it is not an image reference")
        return cls(registry, repository, tag, digest)

    def changed(self, component: str, operator: str, value: str) -> Self:
        old = {"Registry": self.registry, "Repository": self.repository, "Tag": self.tag or self.digest}[component]
        new = {"add": old + value, "replace": value, "remove": ""}[operator]
        if component == "Registry":
            return self._replace(registry=new)
        if component == "Repository":
            return self._replace(repository=new)
        if operator == "remove" or _TAG.fullmatch(new):
            return self._replace(tag=new, digest="")
        return self._replace(tag="", digest=new) if _DIGEST.fullmatch(new) else self

    def __str__(self) -> str:
        parts = (self.registry and f"{self.registry}/", self.repository, self.tag and f":{self.tag}")
        return "".join(parts) + (self.digest and f"@{self.digest}")
