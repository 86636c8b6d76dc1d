"""Every `TOWLINE_*` setting."""

import os
import re
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from towline.workers.errors import Failure

PREFIX = "TOWLINE_"
DNS_LABEL = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return tuple(dict.fromkeys(filter(None, map(str.strip, value.split(",")))))


def _words(value: Any) -> Any:
    return _split(value.lower().replace(" ", ",")) if isinstance(value, str) else value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Word = BeforeValidator(_word)
Words = BeforeValidator(_words)
DnsLabel = Annotated[str, Field(pattern=DNS_LABEL), Word]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
    )

    broker_url: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    """The broker: `redis://`, `rediss://`, or `sentinel://` URLs joined by `;`. One database for each instance."""
    sentinel_primary: str = "mymaster"
    """The name that the Sentinels know the broker by."""
    sentinel_password: SecretStr | None = None
    """The Sentinels' own password, if they have one."""
    families: Annotated[tuple[str, ...], NoDecode, Words] = ()
    """The families to run, of `redis,fleet,plans,workspaces`."""
    include: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    """Your own controllers: module names or paths of `.py` files, comma-separated."""
    namespaces: Annotated[tuple[DnsLabel, ...], NoDecode, Words] = ()
    """The namespaces to watch; all by default. Cluster-scoped objects are always watched."""
    namespace: DnsLabel | None = None
    """Towline's own namespace, for its Lease and credentials. By default the pod's, or the kubeconfig context's."""
    instance: DnsLabel = "towline"
    """Names the watchers' Lease. Watchers with one name elect one leader."""
    context: str | None = None
    """The kubeconfig context; the current one by default."""
    request_timeout: float = Field(15, gt=0)
    """Seconds that one API call may take."""
    watch_silence: float = Field(90, gt=0)
    """Seconds without a byte after which a watch counts as dead, and is opened again."""
    resync_seconds: float = Field(3600, gt=0)
    """How often beat has every object looked at again."""
    metrics_port: int | None = Field(None, ge=0, le=65535)
    """Serve Prometheus metrics and health checks on this port."""
    metrics_address: str = "127.0.0.1"
    """The address for that port."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Word] = "info"
    """The least severe log lines to print."""
    fleet_hub: Annotated[Literal["shared", "bare"], Word] = "shared"
    """Whether the hub is an ordinary cluster, or one that only stores templates."""
    fleet_template_status: bool | None = None
    """Write the copies' summed status onto templates. By default only on a bare hub."""
    fleet_sync_namespaces: bool | None = None
    """Copy the hub's namespaces to every member, and their deletion too. By default only on a bare hub."""
    fleet_skip_namespaces: Annotated[tuple[re.Pattern[str], ...], NoDecode, BeforeValidator(_split)] = (
        re.compile("kube-.*"),
    )
    """Regular expressions, comma-separated, for the namespaces that nothing is propagated from."""
    fleet_empty_workloads: bool = False
    """Keep a workload's copies in the clusters that get no replicas."""
    fleet_probe_seconds: float = Field(10, gt=0)
    """How often each member is probed."""
    fleet_ready_seconds: float = Field(30, ge=0)
    """How long probes must contradict a member's Ready condition before it flips."""
    fleet_evictions_per_second: float = Field(0.5, gt=0)
    """How many workloads, in the whole fleet, may be evicted by taints each second."""
    fleet_deschedule_seconds: float = Field(120, gt=0)
    """How often Deployments are searched for replicas that a member cannot schedule."""
    fleet_unschedulable_seconds: float = Field(300, ge=0)
    """How long a pod must have been unschedulable before its replica is taken back."""
    fleet_impersonation: bool | None = None
    """Let each member's impersonator act as those whom the hub allows to reach it. By default only on a bare hub."""
    workspaces_probe_seconds: float = Field(10, gt=0)
    """How often each Shard is probed, and how long it may be silent before its workspaces turn Unavailable."""
    workspaces_token_seconds: int = Field(86400, ge=600, le=2**32)
    """The lifetime to ask for a workspace's token. The shard may grant less."""
    workspaces_overdue_seconds: float = Field(300, gt=0)
    """How long an initializer or terminator may take before it is reported as overdue."""
    workspaces_trust_kubeconfigs: bool = False
    """Let Shards' kubeconfigs run credential plugins and read files on the workers and the watcher."""

    @field_validator("broker_url", mode="before")
    @classmethod
    def _check_broker(cls, url: SecretStr | str) -> str:
        text = (url if isinstance(url, str) else url.get_secret_value()).strip()
        for part in text.split(";") if text.startswith("sentinel://") else [text]:
            try:
                address = urlsplit(part)
                valid = address.hostname and address.port != 0 and int(address.path.strip("/") or 0) >= 0
            except ValueError:
                valid = False
            if not valid or not part.startswith(("redis://", "rediss://", "sentinel://")):
                raise ValueError("expected redis://:password@host:port/0, rediss://... or sentinel://...")
        return text


@cache
def settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise Failure(f"{PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}") from None


def misspelt() -> dict[str, str]:
    """Variables that look like a setting but are none, each with the setting that it resembles."""
    names = list(Settings.model_fields)
    given = {name: name.lower().removeprefix(PREFIX.lower()) for name in os.environ if name.upper().startswith(PREFIX)}
    near = {name: get_close_matches(field, names, 1, 0.7) for name, field in given.items() if field not in names}
    return {name: PREFIX + match[0].upper() for name, match in near.items() if match}
