"""An administrator's and a tenant's moves, on one hub with its shards."""

import contextlib
import secrets
from functools import partial

from towline import ApiError, ConfigMap, Namespace, NotFound, Secret, connect, dig, find_condition, secret_text
from towline.lab.credentials import write_private
from towline.tasks.workspaces import Shard, Workspace, WorkspaceType
from towline.tasks.workspaces.names import OWNER_NAMESPACE
from towline.tasks.workspaces.watches import OURS
from towline.testing import Stack, events_of, wait_until

WORKSPACE, SHARD, TYPE = Workspace.KIND, Shard.KIND, WorkspaceType.KIND
SETTINGS = {"TOWLINE_WORKSPACES_PROBE_SECONDS": "2", "TOWLINE_WORKSPACES_OVERDUE_SECONDS": "3"}


def on(shard):
    """The `location` of a workspace that belongs on one shard."""
    return {"selector": {"matchLabels": {"name": shard}}}


class Tenancy:
    def __init__(self, lab, cluster, **options):
        self.cluster, self.hub = cluster, connect(cluster.kubeconfig)
        self.namespace = self.hub.create(Namespace(f"tenants-{secrets.token_hex(3)}")).name
        self.clusters, self.sites, self._made = {}, {}, []
        options["env"] = SETTINGS | options.get("env", {})
        self.stack = Stack(lab, cluster=cluster, families=["workspaces"], namespaces=[self.namespace], **options)
        self.plain = self.add_type()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Leaves nothing cluster-wide behind, without waiting for namespaces to go."""
        self.stack.stop()
        for obj in [*self.hub.list(WORKSPACE, self.namespace), *self._made]:
            with contextlib.suppress(NotFound):
                self.hub.patch(obj, {"metadata": {"finalizers": None}}, guard=False)
                self.hub.delete(obj, guard=False)
        self.hub.delete(Namespace(self.namespace))
        for shard, home in self.homes():
            self.sites[shard].delete(Namespace(home))

    def homes(self):
        """Every namespace that was made for one of these workspaces, with its shard."""
        found = ((name, each) for name, site in self.sites.items() for each in site.list(Namespace, labels=OURS))
        return {(name, each.name) for name, each in found if each.annotations[OWNER_NAMESPACE] == self.namespace}

    def _create(self, manifest):
        self._made.append(manifest)
        return self.hub.create(manifest)

    def add_shard(self, name, cluster, kubeconfig=None, labels=None, wait=True, **spec):
        """`kubeconfig` is the text of its Secret."""
        self.clusters[name], self.sites[name] = cluster, connect(cluster.kubeconfig)
        if kubeconfig or cluster != self.cluster:
            text = kubeconfig or cluster.kubeconfig.read_text()
            self._create(Secret(f"{self.namespace}-{name}", "default", stringData={"kubeconfig": text}))
            spec["kubeconfigSecretRef"] = {"name": f"{self.namespace}-{name}"}
        self._create(SHARD(name, metadata={"labels": {"name": name, **(labels or {})}}, spec=spec))
        if wait:
            self.shard_is(name, "Probed")

    def set_kubeconfig(self, shard, text):
        self.hub.patch(Secret(f"{self.namespace}-{shard}", "default"), {"stringData": {"kubeconfig": text}})

    def shard_is(self, name, reason):
        return self._condition(partial(self.hub.get, SHARD, name), "Ready", reason)

    def add_type(self, name=None, bases=(), **spec):
        extend = {"extend": {"with": [{"name": base} for base in bases]}} if bases else {}
        return self._create(TYPE(name or self.fresh_name(), spec=spec | extend)).name

    def edit(self, kind, name, **spec):
        self.hub.patch(kind(name, self.namespace * kind.namespaced), {"spec": spec})

    @staticmethod
    def fresh_name():
        return f"n{secrets.token_hex(4)}"

    def create(self, type=None, name=None, metadata=None, **spec):
        spec["type"] = {"name": type or self.plain}
        return self.hub.create(
            WORKSPACE(name or self.fresh_name(), self.namespace, metadata=metadata or {}, spec=spec)
        ).name

    def get(self, name):
        return self.hub.get(WORKSPACE, f"{self.namespace}/{name}")

    def delete(self, name):
        self.hub.delete(WORKSPACE(name, self.namespace))

    def phase(self, name):
        return dig(self.get(name), "status", "phase")

    def reaches(self, name, phase):
        def arrived():
            workspace = self.get(name)
            return dig(workspace, "status", "phase") == phase and workspace

        return wait_until(arrived, f"the phase {phase}", show=partial(self.get, name))

    def ready(self, *args, **options):
        return self.reaches(self.create(*args, **options), "Ready")

    def gone(self, name):
        wait_until(lambda: self.get(name) is None, "the Workspace to go", 120, show=partial(self.get, name))

    def reports(self, name, type, reason, *words):
        """Waits for a condition with this reason and these words, and returns its message."""
        return self._condition(partial(self.get, name), type, reason, *words)

    def _condition(self, read, type, reason, *words):
        def found():
            condition = find_condition(read(), type) or {}
            assert condition["reason"] == reason
            assert all(word in condition.get("message", "") for word in words)
            return condition

        return wait_until(found, f"{type}: {reason} {words}", show=read).get("message", "")

    def has_events(self, obj, *reasons):
        def events():
            return events_of(self.cluster, obj)

        wait_until(lambda: set(reasons) <= {each.reason for each in events()}, f"the Events {reasons}", show=events)
        return events()

    def site(self, workspace):
        return self.sites[workspace["status"]["shard"]]

    def home(self, workspace):
        return self.site(workspace).get(Namespace, workspace["status"]["namespace"])

    def inside(self, workspace, kind, name="workspace"):
        return self.site(workspace).get(kind, f"{workspace['status']['namespace']}/{name}")

    def secret(self, workspace):
        return self.hub.get(Secret, f"{self.namespace}/{workspace.name}-kubeconfig")

    def kubeconfig(self, workspace):
        """A file with the kubeconfig as it is now."""
        text = secret_text(self.secret(workspace), "kubeconfig")
        return write_private(self.stack.folder / f"{secrets.token_hex(4)}.kubeconfig", text)

    def tenant(self, workspace):
        """A client with the issued kubeconfig, once the shard's authorizer has heard of its binding."""
        client = connect(self.kubeconfig(workspace))
        wait_until(lambda: client.get(Namespace, workspace["status"]["namespace"]), ignore=Exception)
        return client

    def shuts_out(self, tenant, workspace):
        """An API server may go on trusting a token for ten seconds."""

        def refused():
            try:
                tenant.list(ConfigMap, workspace["status"]["namespace"])
            except ApiError as error:
                return error.code in (401, 403)

        wait_until(refused, "the kubeconfig to stop working")

    def clear(self, name, field, entry):
        """As an outside controller does it."""
        entries = self.get(name)["status"][field]
        path = f"/status/{field}/{entries.index(entry)}"
        self.hub.request(
            "PATCH",
            WORKSPACE.path(self.namespace, name, "status"),
            [{"op": "test", "path": path, "value": entry}, {"op": "remove", "path": path}],
            content_type="application/json-patch+json",
        )
