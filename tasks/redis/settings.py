"""Server settings: what the spec asks for, what each server should have, and the files that pods start from.

A setting is tried on a live server first. Only what a server has accepted, which the status records, is ever
stored for restarts, so a bad one cannot keep a pod from starting.
"""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.snapshot import Member, Snapshot

NODE_TIMEOUT = "cluster-node-timeout"
HURRIED_TIMEOUT = "500"
MAX_VALUE = 4096

_RESERVED = (
    *("include", "loadmodule", "bind", "bind-source-addr", "protected-mode", "port", "tls-port", "cluster-port"),
    *("tls-*-file", "tls-*-pass", "tls-ca-cert-dir", "tls-cluster", "tls-replication", "tls-auth-clients*"),
    *("unixsocket*", "daemonize", "supervised", "pidfile", "logfile", "syslog-*", "set-proc-title"),
    *("dir", "dbfilename", "appendfilename", "appenddirname", "replicaof", "slaveof", "rename-command"),
    *("user", "aclfile", "requirepass", "masterauth", "masteruser", "primary*"),
    *("replica-announce-*", "slave-announce-*", "cluster-announce-*", "cluster-preferred-endpoint-type"),
    *("cluster-enabled", "cluster-config-file", "cluster-allow-replica-migration", "cluster-migration-barrier"),
)
_NAME = re.compile(r"[a-z][-a-z0-9_.]{0,127}")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SIZE = re.compile(r"([0-9]+)(b|[kmg]b?)")
_UNITS = {"b": 1, "k": 10**3, "kb": 2**10, "m": 10**6, "mb": 2**20, "g": 10**9, "gb": 2**30}
_SNAPSHOTS = "60 10000 300 100 600 1"


def requested(config: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The spec's settings as a server takes them, and the reason for each one that is not even tried."""
    settings: dict[str, str] = {}
    refused: dict[str, str] = {}
    for key, value in config.items():
        name, text = key.strip().lower(), _as_text(value)
        if not _NAME.fullmatch(name):
            refused[repr(key[:128])] = "this is not the name of a setting"
        elif any(fnmatchcase(name, pattern) for pattern in _RESERVED):
            refused[name] = "the operator owns this setting; remove it"
        elif text is None:
            refused[name] = "the value must be text, a number or a boolean"
        elif _CONTROL.search(text):
            refused[name] = "the value holds a newline or another control character"
        elif len(text) > MAX_VALUE:
            refused[name] = f"the value is longer than {MAX_VALUE} characters"
        elif name == "appendonly" and text not in ("yes", "no"):
            refused[name] = "the value must be yes or no"
        elif settings.setdefault(name, text) != text:
            refused[name] = "it is given twice, with different values"
    return {name: text for name, text in settings.items() if name not in refused}, refused


def _as_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(int(value) if value == int(value) else value)
    if not isinstance(value, str):
        return None
    text = value.strip()
    # `""` is how redis.conf spells an empty value, and people carry it over.
    return {"true": "yes", "false": "no", "yes": "yes", "no": "no", '""': ""}.get(text.lower(), text)


def same(one: str, other: str) -> bool:
    """Equal apart from units, case and spacing."""

    def words(value: str) -> list[str]:
        sizes = [(word, _SIZE.fullmatch(word)) for word in value.lower().split()]
        return [str(int(size[1]) * _UNITS[size[2]]) if size else word for word, size in sizes]

    return words(one) == words(other)


def untried(cluster: RedisCluster) -> dict[str, str]:
    """Settings that no server has judged yet."""
    known = {setting.name: setting for setting in cluster.status.settings}
    return {
        name: value
        for name, value in requested(cluster.spec.config)[0].items()
        if name not in known or (known[name].value != value and known[name].refused_generation != cluster.generation)
    }


def withdrawn(cluster: RedisCluster) -> list[str]:
    """Settings whose record is out of date, since they left the spec or went back to their accepted value."""
    settings, refused = requested(cluster.spec.config)
    return [
        setting.name
        for setting in cluster.status.settings
        if (setting.name not in settings | refused and (setting.value is not None or setting.error))
        or (setting.error and setting.name in settings and settings[setting.name] == setting.value)
    ]


def stored(cluster: RedisCluster) -> dict[str, str]:
    """The settings that any server may be given, live or from a file."""
    accepted = {s.name: s.value for s in cluster.status.settings if s.value is not None and not s.restart}
    durable = not cluster.spec.storage.ephemeral
    log = "yes" if durable else "no"
    if not cluster.status.formed:
        # The volumes may be an earlier cluster's, and this decides which of their files is loaded.
        log = requested(cluster.spec.config)[0].get("appendonly", log)
    log = accepted.get("appendonly", log)
    return {
        "appendonly": log,
        "appendfsync": "everysec",
        "save": _SNAPSHOTS if durable and log == "no" else "",
        "repl-diskless-sync-delay": "0",
        NODE_TIMEOUT: "15000",
    } | accepted


def memory_percent(cluster: RedisCluster) -> int:
    """The share of a pod's memory limit that `maxmemory` defaults to."""
    return 80 if stored(cluster).get("maxmemory-policy", "").lower() == "noeviction" else 70


def at_start(cluster: RedisCluster) -> dict[str, str]:
    """The immutable settings. They are part of the pod template, so changing one rolls the pods."""
    return {s.name: s.value for s in cluster.status.settings if s.restart and s.value is not None}


def watched(cluster: RedisCluster) -> list[str]:
    """The settings to read back from each server."""
    names = {*stored(cluster), *requested(cluster.spec.config)[0], *(s.name for s in cluster.status.settings)}
    return sorted(names | {"maxmemory", "cluster-announce-hostname"})


def hurried(s: Snapshot, member: Member) -> bool:
    return member.server.config.get(NODE_TIMEOUT) == HURRIED_TIMEOUT != stored(s.cluster)[NODE_TIMEOUT]


def drift(s: Snapshot) -> dict[Member, dict[str, str]]:
    """What to set on each server."""
    known = {setting.name: setting for setting in s.cluster.status.settings}
    defaults = {k.name: k.default for k in known.values() if k.default is not None and not k.restart}
    common, pending, percent = stored(s.cluster), untried(s.cluster), memory_percent(s.cluster)
    found = {}
    for member in s.live:
        # By the pod's own limit: until it has restarted, a larger one in the spec is not there to be used.
        wanted = defaults | {"maxmemory": str(member.memory_limit * percent // 100)} | common
        if hurried(s, member):
            del wanted[NODE_TIMEOUT]
        changes = {
            name: value
            for name, value in wanted.items()
            if name not in pending
            and (actual := member.server.config.get(name)) is not None
            and not (actual in known[name].reads if name in known and known[name].reads else same(actual, value))
        }
        if changes:
            found[member] = changes
    return found


def faults(s: Snapshot) -> list[str]:
    """Each setting of the spec that is not in force, and never will be."""
    found = requested(s.cluster.spec.config)[1]
    for setting in s.cluster.status.settings:
        if setting.error:
            found.setdefault(setting.name, setting.error)
        elif setting.value is not None:
            for member in s.live:
                actual = member.server.config.get(setting.name)
                given = render({setting.name: setting.value}) in member.start_settings
                if actual is None:
                    found.setdefault(setting.name, f"{member.server.version} has no such setting")
                elif setting.restart and given and not same(actual, setting.value):
                    found.setdefault(
                        setting.name, f"the server would not start with {setting.value!r}, and did without"
                    )
    return [f"spec.config {name}: {why}" for name, why in found.items()]


def render(settings: Mapping[str, str]) -> str:
    return "".join(directive(name, [value]) for name, value in sorted(settings.items()))


def directive(name: str, words: Iterable[str]) -> str:
    """A line of a server's configuration file. Whatever the words hold, they stay words, also in a pod's `env`."""
    escaped = (re.sub(rb'[^ -~]|["\\$]', lambda found: b"\\x%02x" % found[0][0], word.encode()) for word in words)
    return name + "".join(f' "{word.decode()}"' for word in escaped) + "\n"
