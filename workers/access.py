"""Where an API server is and how to log in to it: from a kubeconfig, a pod's account, or a Secret's fields."""

import os
import tempfile
import threading
from base64 import b64decode
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from towline.workers.clock import now
from towline.workers.errors import Failure
from towline.workers.manifests import parse_documents, read_file
from towline.workers.objects import Json

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_INLINE = ("certificate-authority-data", "client-certificate-data", "client-key-data")
_PROGRAMS = ("exec", "auth-provider")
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
    if not entry("clusters", chosen.get("cluster")).get("server"):
        raise Failure(f"{source}: the cluster {chosen['cluster']!r} has no server")
    user = entry("users", chosen["user"]) if chosen.get("user") else {}
    outcome: Future[Access] = Future()

    def load() -> None:
        try:
            outcome.set_result(
                _load(config, context, entry("clusters", chosen["cluster"]), user, chosen.get("namespace", "default"))
            )
        except Exception as error:
            outcome.set_exception(error)

    # On its own thread, because the official client waits for ever on a credential plugin that hangs.
    threading.Thread(target=load, daemon=True).start()
    try:
        return outcome.result(_PLUGIN_SECONDS)
    except TimeoutError:
        raise Failure(f"{source}: its credential plugin gave no answer in {_PLUGIN_SECONDS} s") from None
    except Exception as error:
        raise Failure(f"{source}: cannot load the credentials of context {context!r}: {error}") from None


def _load(config: Json, context: str, cluster: Json, user: Json, namespace: str) -> Access:
    from kubernetes.config.kube_config import KubeConfigLoader

    # The loader would put these in files that all threads share, and that one may read while another writes them.
    inline = [(cluster | user).get(name) for name in _INLINE]
    if not user.get("exec", {}).get("provideClusterInfo"):
        for section in ("clusters", "users"):
            for each in config[section]:
                for name in _INLINE:
                    each[_SECTIONS[section]].pop(name, None)
    # A plugin's keys still go to files, which must not outlive this call.
    with tempfile.TemporaryDirectory() as folder:
        loader = KubeConfigLoader(config, context, temp_file_path=folder)
        loader.load_and_set(_Unused())
        found = vars(loader)
        ca, certificate, key = (
            b64decode(data) if data else Path(found[name]).read_bytes() if found.get(name) else b""
            for data, name in zip(inline, ("ssl_ca_cert", "cert_file", "key_file"), strict=True)
        )
    scheme, _, credential = found.get("token", "").partition(" ")
    if "exec" in user and not (credential or certificate):
        raise Failure(f"the plugin {user['exec'].get('command')} gave no credential")
    headers = [("Authorization", found["token"])] if scheme == "Basic" else []
    headers += [("Impersonate-User", user["as"])] if "as" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    lifetime = 60.0
    if "exec" in user:
        lifetime = max((found["expiry"] - now()).total_seconds() - 10, 1) if found.get("expiry") else float("inf")
    return Access(
        server=found["host"],
        token=credential if scheme == "Bearer" else "",
        ca=ca,
        certificate=certificate,
        key=key,
        insecure=not found.get("verify_ssl", True),
        server_name=found.get("tls_server_name", ""),
        proxy=found.get("proxy", ""),
        headers=tuple(headers),
        namespace=namespace,
        lifetime=lifetime,
    )


class _Unused:
    """Takes the loader's results in place of the official `Configuration`, whose import costs 20 MiB."""

    def __init__(self) -> None:
        self.api_key: dict[str, str] = {}
