"""A running fleet, and what tests do to it and ask of it."""

import secrets
from contextlib import contextmanager

from tests.tasks.fleet.shapes import config_map, manifest
from towline import ApiError, Conflict, Namespace, Object, Secret, condition_is_true, connect, dig, secret_data
from towline.tasks.fleet.api import Cluster, Work
from towline.tasks.fleet.clusters.join import join, wait_until_ready
from towline.tasks.fleet.lookups import binding_kind
from towline.tasks.fleet.names import Ref, execution_space
from towline.testing import events_of, wait_until

QUICK = {"TOWLINE_FLEET_PROBE_SECONDS": "1", "TOWLINE_FLEET_READY_SECONDS": "1"}

_ADMISSION = "admissionregistration.k8s.io/v1"
_REQUEST = (
    "request.operation + ' ' + request.resource.resource + (has(request.subResource) ? '/' + request.subResource : '')"
    " + ' ' + (has(request.namespace) ? request.namespace : '') + '/' + (has(request.name) ? request.name : '')"
)


def unique(stem):
    return f"{stem}-{secrets.token_hex(3)}"


class Fleet:
    """`cluster` is the hub as the lab sees it and `hub` an admin's client for it; `clusters` and `members` likewise."""

    def __init__(self, cluster, stack):
        self.cluster, self.stack, self.hub = cluster, stack, connect(cluster.kubeconfig)
        self.clusters, self.members = {}, {}
        self._has_admission_policy = False

    def join(self, name, cluster, kubeconfig=None, labels=None, **place):
        """Join a lab cluster that has a controller manager, as `towline join` does."""
        self.clusters[name], self.members[name] = cluster, connect(cluster.kubeconfig)
        join(self.hub, connect(kubeconfig or cluster.kubeconfig), name, labels or {}, place)
        wait_until_ready(self.hub, name, 60)

    def register(self, name, cluster, url=None, labels=None, **spec):
        """Write a Cluster by hand, for a lab cluster or a `Proxy` of one. It need not have controllers."""
        self.clusters[name], self.members[name] = cluster, connect(cluster.kubeconfig)
        self.apply(
            Secret(name, "kube-system", data=secret_data(token=cluster.token, caBundle=cluster.ca_file.read_text()))
        )
        reach = {"apiEndpoint": url or cluster.url, "secretRef": {"namespace": "kube-system", "name": name}}
        return self.apply(Cluster.KIND(name, metadata={"labels": labels}, spec={"syncMode": "Push", **reach, **spec}))

    def ready(self, name, wanted=True):
        """Wait until a member is Ready and untainted, or until it is neither."""

        def settled():
            cluster = self.hub.get(Cluster.KIND, name)
            tainted = any("not-ready" in taint["key"] for taint in dig(cluster, "spec", "taints", default=()))
            return "status" in cluster and condition_is_true(cluster, "Ready") == wanted != tainted and cluster

        return wait_until(settled, f"Ready of {name} is {wanted}", show=lambda: self.hub.get(Cluster.KIND, name))

    def forget(self, name):
        """Delete a member's Cluster. Its execution space takes some seconds more to go."""
        self.hub.delete(Cluster.KIND(name))
        del self.clusters[name], self.members[name]

    def namespace(self, stem="test"):
        return self.hub.create(Namespace(unique(stem))).name

    def apply(self, *manifests):
        """Server-side apply on the hub. Returns the first object as stored."""
        return [self.hub.apply(each, manager="tests") for each in manifests][0]  # noqa: RUF015 - all must be applied

    def get(self, obj, member=None):
        """The hub's object of that kind and name, or a member's."""
        client, ref = self.members[member] if member else self.hub, Ref.of(obj)
        return client.get(client.resolve(ref.api_version, ref.kind), ref.object_key)

    def patch(self, obj, patch, member=None, subresource=""):
        target = Object(
            obj, metadata={key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
        )
        client = self.members[member] if member else self.hub
        return wait_until(lambda: client.patch(target, patch, subresource=subresource), ignore=(Conflict,))

    def delete(self, obj, member=None):
        (self.members[member] if member else self.hub).delete(self.get(obj, member), guard=False)

    def binding(self, template):
        ref = Ref.of(template)
        return self.hub.get(binding_kind(ref.namespace), ref.binding_key)

    def work(self, template, member):
        return self.hub.get(Work.KIND, f"{execution_space(member)}/{Ref.of(template).work_name}")

    def wait(self, read, check=bool, what=""):
        """The first value of `read()` that exists and passes `check`."""
        return wait_until(lambda: (found := read()) is not None and check(found) and found, what, show=read)

    def copy(self, template, member, check=bool):
        """Wait for a member's copy, and for it to pass `check`."""
        return self.wait(lambda: self.get(template, member), check, f"the copy of {Ref.of(template)} in {member}")

    def gone(self, obj, member=None):
        what = f"{Ref.of(obj)} is gone from {member or 'the hub'}"
        wait_until(lambda: self.get(obj, member) is None, what, show=lambda: self.get(obj, member))

    def bound(self, template, check=bool):
        """Wait for the template's binding, and for it to pass `check`."""
        return self.wait(lambda: self.binding(template), check, f"the binding of {Ref.of(template)}")

    def applied(self, template):
        """Wait until the binding's present generation is scheduled and every Work is applied."""
        return self.bound(
            template,
            lambda b: (
                b["status"]["schedulerObservedGeneration"] == b.generation and condition_is_true(b, "FullyApplied")
            ),
        )

    def replicas(self, template, wanted):
        """Wait until the members that have a copy, and their `spec.replicas`, are exactly these."""

        def placed():
            copies = {name: self.get(template, name) for name in self.members}
            return {name: copy["spec"]["replicas"] for name, copy in copies.items() if copy}

        wait_until(
            lambda: placed() == wanted, f"the replicas are {wanted}", show=lambda: (placed(), self.binding(template))
        )

    def event(self, obj, reason, containing=""):
        """Wait for an Event on a hub object, and check that it is a Warning if and only if its reason says Failed."""

        def found():
            return [e for e in events_of(self.cluster, obj) if e.reason == reason and containing in e.message]

        event = wait_until(found, f"the Event {reason} on {Ref.of(obj)}", show=lambda: events_of(self.cluster, obj))[-1]
        assert event.type == ("Warning" if reason.endswith("Failed") else "Normal")
        return event

    def run(self, task, key):
        """Run a task by hand and wait for its end, which also shows that nothing more was pending for that key."""
        return self.stack.towline("enqueue", task, key, "--wait", check=False)

    @contextmanager
    def refusing(self, pattern):
        """Have an admission policy on the hub deny the controllers' writes that match a regular expression.

        A write reads like `UPDATE works/status karmada-es-member1/web-5f6c`; a patch is an UPDATE too.
        """
        self._install_admission_policy()
        token = unique("probe")
        self._refuse(token, f"{pattern}|^CREATE namespaces .*/{token}$")
        try:
            yield
        finally:
            self._refuse(token, None)

    def _refuse(self, token, pattern):
        self.patch(config_map("refusals", "kube-system"), {"data": {token: pattern}})
        controllers = connect(self.stack.user.kubeconfig)

        def refused():
            try:
                controllers.request("POST", Namespace.path(), Namespace(token), query={"dryRun": "All"})
            except ApiError as error:
                return "refused by the test" in str(error)
            return False

        wait_until(lambda: refused() == bool(pattern), "the admission policy is in force")

    def _install_admission_policy(self):
        if self._has_admission_policy:
            return
        everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}
        spec = {
            "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
            "matchConstraints": {"resourceRules": [everything]},
            "matchConditions": [{"name": "controllers", "expression": "request.userInfo.username.contains('stack-')"}],
            "validations": [
                {
                    "expression": f"!params.data.exists(k, ({_REQUEST}).matches(params.data[k]))",
                    "message": "refused by the test",
                }
            ],
        }
        reference = {"name": "refusals", "namespace": "kube-system", "parameterNotFoundAction": "Allow"}
        binding = {"policyName": "refusals", "paramRef": reference, "validationActions": ["Deny"]}
        self.apply(
            config_map("refusals", "kube-system", {"none": "^$"}),
            manifest(_ADMISSION, "ValidatingAdmissionPolicy", "refusals", spec=spec),
            manifest(_ADMISSION, "ValidatingAdmissionPolicyBinding", "refusals", spec=binding),
        )
        self._has_admission_policy = True
