"""Where an API server is and how to log in to it: from a kubeconfig, a pod's account, or a Secret's fields."""

import os
import tempfile
import threading
from base64 import b64decode
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from towline.workers.clock import now
from towline.workers.errors import Failure
from towline.workers.manifests import parse_documents, read_file
from towline.workers.objects import Json

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_PROGRAMS = ("exec", "auth-provider")
_NEEDS_LOADER = {*_PROGRAMS, "password"}
_PLUGIN_SECONDS = 30


@dataclass(frozen=True)
class Access:
    server: str
    token: str = field(default="", repr=False)
    ca: bytes = field(default=b"", repr=False)
    """PEM. Without it, the public authorities are trusted."""
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    insecure: bool = False
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    proxy_headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    namespace: str = "default"
    lifetime: float = field(default=60, compare=False)
    """Seconds until the credentials should be loaded again."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "token", self.token.strip())
        object.__setattr__(self, "server", self.server.strip().rstrip("/"))
        if not self.server.lower().startswith(("https://", "http://")):
            raise Failure("the API server's address must start with https://")
        for text in (self.token, *(part for header in self.headers + self.proxy_headers for part in header)):
            if not (text.isprintable() and text.isascii()):
                raise Failure("a token or header holds a line break or another character that HTTP does not allow")

    @staticmethod
    def from_kubeconfig(content: bytes, source: str, context: str | None = None, *, trusted: bool = False) -> "Access":
        """From a kubeconfig that someone else wrote. Unless `trusted`, it must not run programs or read files here."""
        config = _merge([(content, source, None)])
        for section in () if trusted else ("clusters", "users"):
            for entry in config[section]:
                if used := [key for key in _FILES + _PROGRAMS if key in entry[_SECTIONS[section]]]:
                    raise Failure(
                        f"{source} uses `{used[0]}`, which would run a program or read a file on a worker; "
                        "embed a token or certificate, as `kubectl config view --flatten --minify` does"
                    )
        return _select(config, source, context)


def load_access(kubeconfig: Path | str | None = None, context: str | None = None) -> Access:
    """As kubectl chooses: the given file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's account."""
    listed = os.environ.get("KUBECONFIG", "").strip() or str(Path.home() / ".kube/config")
    paths = [Path(kubeconfig)] if kubeconfig else [Path(p) for p in listed.split(os.pathsep) if p and Path(p).exists()]
    if paths:
        config = _merge([(read_file(path), str(path), path.absolute().parent) for path in paths])
        return _select(config, ", ".join(map(str, paths)), context)
    if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
        address = f"[{host}]" if ":" in host else host
        token, ca, namespace = (read_file(_ACCOUNT / name) for name in ("token", "ca.crt", "namespace"))
        server = f"https://{address}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"
        return Access(server, token.decode(), ca, namespace=namespace.decode().strip())
    raise Failure(f"no kubeconfig at {listed}; set KUBECONFIG or pass --kubeconfig, or try `towline lab`")


def _merge(files: list[tuple[bytes, str, Path | None]]) -> Json:
    """The first file to define a name wins, and paths are relative to the file that holds them."""
    named: dict[str, Json] = {section: {} for section in _SECTIONS}
    current = None
    for content, source, folder in files:
        for document in parse_documents(content, source):
            try:
                current = current or document.get("current-context")
                for section, part in _SECTIONS.items():
                    for entry in document.get(section) or ():
                        body = {key: value for key, value in (entry.get(part) or {}).items() if value not in (None, "")}
                        if folder:
                            body |= {key: str(folder / body[key]) for key in _FILES if key in body}
                            if "/" in body.get("exec", {}).get("command", ""):
                                body["exec"]["command"] = str(folder / body["exec"]["command"])
                        named[section].setdefault(entry["name"], {"name": entry["name"], part: body})
            except (AttributeError, KeyError, TypeError):
                raise Failure(f"{source} is not a kubeconfig: it needs lists of clusters, users and contexts") from None
    return {"current-context": current} | {section: list(entries.values()) for section, entries in named.items()}


def _select(config: Json, source: str, context: str | None) -> Access:
    def entry(section: str, name: Any) -> Json:
        for candidate in config[section]:
            if candidate["name"] == name:
                return dict(candidate[_SECTIONS[section]])
        names = ", ".join(str(candidate["name"]) for candidate in config[section]) or "none"
        asked = f"no {_SECTIONS[section]} named {name!r}" if name else f"no {_SECTIONS[section]} selected"
        raise Failure(f"{source} has {asked}; it has: {names}")

    context = context or config["current-context"]
    chosen = entry("contexts", context)
    cluster = entry("clusters", chosen.get("cluster"))
    if not cluster.get("server"):
        raise Failure(f"{source}: the cluster {chosen['cluster']!r} has no server")
    user = entry("users", chosen["user"]) if chosen.get("user") else {}
    try:
        access = _as_written(cluster, user, chosen.get("namespace", "default"))
        if not user.keys() & _NEEDS_LOADER:
            return access
        return replace(access, **_within_deadline(lambda: _obtained(config, context, user, access)))
    except Exception as error:
        raise Failure(f"{source}: cannot load the credentials of context {context!r}: {error}") from None


def _as_written(cluster: Json, user: Json, namespace: str) -> Access:
    def pem(holder: Json, name: str) -> bytes:
        if data := holder.get(f"{name}-data"):
            return b64decode(data)
        return read_file(Path(holder[name])) if name in holder else b""

    headers = [("Impersonate-User", user["as"])] if "as" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    return Access(
        server=cluster["server"],
        token=read_file(Path(user["tokenFile"])).decode("utf-8-sig") if "tokenFile" in user else user.get("token", ""),
        ca=pem(cluster, "certificate-authority"),
        certificate=pem(user, "client-certificate"),
        key=pem(user, "client-key"),
        insecure=cluster.get("insecure-skip-tls-verify") is True,
        server_name=cluster.get("tls-server-name", ""),
        proxy=cluster.get("proxy-url", ""),
        headers=tuple(headers),
        namespace=namespace,
    )


def _within_deadline(obtain: Callable[[], Json]) -> Json:
    """On its own thread, because the official client waits for ever on a credential plugin that hangs."""
    outcome: Future[Json] = Future()

    def run() -> None:
        try:
            outcome.set_result(obtain())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(_PLUGIN_SECONDS)
    except TimeoutError:
        raise Failure(f"its plugin gave no answer in {_PLUGIN_SECONDS} s") from None


def _obtained(config: Json, context: str, user: Json, access: Access) -> Json:
    """Credentials that take work to get are the official client's job. Its import costs 15 MiB, so only they pay it."""
    from kubernetes.config.kube_config import KubeConfigLoader

    # The loader writes keys to files, which must not outlive this call.
    with tempfile.TemporaryDirectory() as folder:
        loader = KubeConfigLoader(config, context, temp_file_path=folder)
        loader.load_and_set(_Unused())
        found = vars(loader)
        files = {part: found.get(name) for part, name in (("certificate", "cert_file"), ("key", "key_file"))}
        obtained: Json = {part: Path(file).read_bytes() for part, file in files.items() if file}
    scheme, _, credential = found.get("token", "").partition(" ")
    if not (credential or obtained):
        raise Failure("its plugin gave no credential")
    if scheme == "Basic":
        obtained["headers"] = (*access.headers, ("Authorization", found["token"]))
    else:
        obtained["token"] = credential
    if "exec" in user:
        expiry = found.get("expiry")
        obtained["lifetime"] = max((expiry - now()).total_seconds() - 10, 1) if expiry else float("inf")
    return obtained


class _Unused:
    """Takes the loader's results in place of the official `Configuration`, whose import costs 20 MiB."""

    def __init__(self) -> None:
        self.api_key: dict[str, str] = {}
