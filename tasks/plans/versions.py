"""Which texts can be a Plan's version, and which of two versions is the older."""

import re

from towline import is_label_value

_NUMBERED = re.compile(r"[vV]?([0-9]+(?:\.[0-9]+)*)(.*)")
_PRERELEASE = re.compile(r"[-.]?(dev|alpha|beta|pre|rc)(?![a-z])")
_STAGES = ("dev", "alpha", "beta", "pre", "rc", "")
_DISTRIBUTION = re.compile(r"[-+](k3s|rke2r)[0-9]+$")


def as_label(version: str) -> str:
    """The form that labels, image tags and the hash use. Raises `ValueError`."""
    text = version.replace("+", "-")
    if not text or not is_label_value(text):
        raise ValueError(
            f"{version[:80]!r} cannot be a label value or an image tag: use up to 63 letters, digits and '.', '_', '-' "
            "or '+', with a letter or digit at each end"
        )
    return text


def distribution(version: str) -> str | None:
    """Tells a version of k3s or RKE2, which can be compared with a kubelet's or another Plan's."""
    found = _DISTRIBUTION.search(version)
    return found[1] if found else None


def is_older(version: str, than: str) -> bool:
    """A bare word is older than any number, as a channel that starts to answer `login` has not moved forward."""
    new, old = (_NUMBERED.fullmatch(text.replace("+", "-").lower()) for text in (version, than))
    if not new or not old:
        return bool(old) and not re.search("[0-9]", version)
    if _release(new) != _release(old):
        return _release(new) < _release(old)
    # What follows may be a commit's id, so its numbers count only between suffixes that are otherwise the same.
    alike = re.sub("[0-9]+", "0", new[2]) == re.sub("[0-9]+", "0", old[2])
    return alike and _numbers(new[2]) < _numbers(old[2])


def _release(version: re.Match[str]) -> tuple[list[int], int]:
    stage = _PRERELEASE.match(version[2])
    return _numbers(re.sub(r"(\.0+)+$", "", version[1])), _STAGES.index(stage[1] if stage else "")


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", text)]
