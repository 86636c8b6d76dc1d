"""The lines that `towline explain` adds for Workspaces, Shards and WorkspaceTypes."""

from collections import Counter
from collections.abc import Iterator

from towline import Client, Object, Secret, Terminal, dig, explains
from towline.tasks.workspaces.api import Shard, Workspace, WorkspaceType
from towline.tasks.workspaces.kubeconfigs import EXPIRES_AT, RENEW_AT
from towline.tasks.workspaces.lineage import resolve
from towline.tasks.workspaces.scheduling import objection
from towline.tasks.workspaces.shards import BY_SHARD


@explains(Workspace)
def explain_workspace(obj: Object, hub: Client) -> Iterator[str]:
    workspace = Workspace.parse(obj)
    status = workspace.status
    if status.shard:
        yield f"home: the namespace {status.namespace} on the Shard {status.shard} ({status.url})"
    yield from _type_lines(workspace.spec.type.name, hub)
    for title, entries in (("initializers left", status.initializers), ("terminators", status.terminators)):
        if entries:
            yield f"{title}: {', '.join(entries)}"
    if status.quota:
        use = (f"{name} {status.quota.used.get(name, '?')} of {limit}" for name, limit in status.quota.hard.items())
        yield f"quota used: {', '.join(use)}"
    reference = status.kubeconfig_secret_ref
    if reference and (secret := hub.get(Secret, f"{workspace.namespace}/{reference.name}", whole=False)):
        renewed, expires = secret.annotations.get(RENEW_AT), secret.annotations.get(EXPIRES_AT)
        yield f"kubeconfig: in the Secret {secret.name}; it is renewed at {renewed} and expires at {expires}"
    if status.expires_at:
        yield f"ttl: it is deleted at {status.expires_at}"


@explains(Shard)
def explain_shard(obj: Object, hub: Client) -> Iterator[str]:
    shard, held = Shard.parse(obj), hub.list(Workspace.KIND, where=BY_SHARD(obj.name))
    phases = Counter(dig(each, "status", "phase") for each in held)
    yield f"workspaces: {', '.join(f'{count} {phase}' for phase, count in sorted(phases.items())) or 'none'}"
    refusal = objection(shard, len(held), {})
    yield f"it takes no new workspace, as it {refusal}" if refusal else "it takes new workspaces"
    if shard.deleting and held:
        yield f"its deletion waits for {', '.join(each.key for each in held[:10])}{', ...' * (len(held) > 10)}"
    if shard.status.retained:
        yield f"retained namespaces, which count toward no limit: {shard.status.retained}"
    if shard.status.orphans:
        yield f"orphaned namespaces: {', '.join(shard.status.orphans)}"


@explains(WorkspaceType)
def explain_type(obj: Object, hub: Client) -> Iterator[str]:
    return _type_lines(obj.name, hub)


def _type_lines(name: str, hub: Client) -> Iterator[str]:
    try:
        blueprint = resolve(name, lambda each: hub.get(WorkspaceType, each))
    except Terminal as fault:
        yield str(fault)
        return
    yield f"types, bases first: {', '.join(blueprint.types)}"
    quota = ", ".join(f"{resource}={amount}" for resource, amount in blueprint.quota.items()) or "none"
    isolation = "on" if blueprint.network_isolation else "off"
    yield f"fences: Pod Security {blueprint.pod_security}; network isolation {isolation}; quota {quota}"
    if blueprint.templates:
        yield "templates: " + ", ".join(f"{each['kind']} {each['metadata']['name']}" for each in blueprint.templates)
