"""Asks a channel for its version: one GET, with a deadline, whose redirect is read and not followed."""

import re
import ssl
from typing import cast
from urllib.parse import unquote, urlsplit

import certifi
import pycurl

from towline import Client, Namespace, timestamp
from towline.tasks.plans.api import Plan, Poll
from towline.tasks.plans.versions import as_label

TIMEOUT_SECONDS = 10


def followed_channel(plan: Plan) -> str | None:
    return None if plan.spec.version else (plan.spec.channel or "").strip() or None


def check_url(url: str) -> None:
    """Raises `ValueError`, without quoting the URL, which may hold a token."""
    try:
        address = urlsplit(url)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch("[!-~]+", url):
        raise ValueError("it is not an http:// or https:// URL in ASCII without spaces")


def poll(client: Client, url: str, known: str | None) -> Poll:
    """`known` is the version in force."""
    system = client.get(Namespace, "kube-system")
    headers = [f"X-SUC-Cluster-ID: {system.uid}"] if system else []
    try:
        check_url(url)
        if known:
            headers.append(f"X-SUC-Latest-Version: {as_label(known)}")
        return Poll(url=url, polled_at=timestamp(), version=version_in(url, *_get(url, headers), known))
    except ValueError as error:
        return Poll(url=url, polled_at=timestamp(), error=f"the channel gave no version: {error}")


def version_in(url: str, code: int, location: str | None, known: str | None) -> str:
    """What an answer means. Raises `ValueError`."""
    if not 200 <= code < 400:
        raise ValueError(f"it answered with status {code}")
    redirected = code in (301, 302, 303, 307, 308)
    if redirected and not location:
        raise ValueError(f"it answered with status {code} and no Location")
    version = _last_segment(str(location) if redirected else url)
    # A move to https, or a proxy's own page, would otherwise send every node to the "version" `stable`.
    if version == _last_segment(url) and version != known and not re.search("[0-9]", version):
        raise ValueError(
            f"status {code} leads only to its own name, {version[:80]!r}; "
            "use the URL that redirects to a release, or set spec.version"
        )
    return as_label(version)


def _last_segment(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2]


def _get(url: str, headers: list[str]) -> tuple[int, str | None]:
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, url)
    curl.setopt(pycurl.HTTPHEADER, headers)
    curl.setopt(pycurl.USERAGENT, "towline")
    curl.setopt(pycurl.NOSIGNAL, 1)
    curl.setopt(pycurl.TIMEOUT, TIMEOUT_SECONDS)
    curl.setopt(pycurl.CAINFO, ssl.get_default_verify_paths().cafile or certifi.where())
    found: list[str] = []

    def read_header(line: bytes) -> None:
        name, _, value = line.decode(errors="replace").partition(":")
        if name.lower() == "location":
            found.append(value.strip())

    curl.setopt(pycurl.HEADERFUNCTION, read_header)
    # The body means nothing and may have no end, so its first byte stops the transfer.
    curl.setopt(pycurl.WRITEFUNCTION, lambda _: 0)
    try:
        try:
            curl.perform()
        except pycurl.error as error:
            # libcurl's own words for these include timings, and a cause must read the same each time.
            steady = {
                pycurl.E_OPERATION_TIMEDOUT: f"it did not answer within {TIMEOUT_SECONDS} s",
                pycurl.E_COULDNT_CONNECT: "it refused the connection, or cannot be reached",
            }
            code, words = cast(tuple[int, str], error.args)
            if code != pycurl.E_WRITE_ERROR:
                raise ValueError(steady.get(code, f"the request failed: {words}")) from None
        return curl.getinfo(pycurl.RESPONSE_CODE), found[0] if found else None
    finally:
        curl.close()
