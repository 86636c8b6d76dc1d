"""The Job that upgrades one node. Pure."""

import math
import posixpath
from collections.abc import Sequence

from towline import Job, Json, LabelSelector, Object, digest, format_duration
from towline.tasks.plans import names
from towline.tasks.plans.api import Container, Drain, Plan, PlanSpec, Selector, Term
from towline.tasks.plans.nodes import is_windows
from towline.tasks.plans.settings import PlanSettings
from towline.tasks.plans.target import Target
from towline.tasks.plans.validation import host_paths, label_selector, post_complete_delay

_RUN = "/run/system-upgrade"
_POD_FIELDS = {"NODE_NAME": "spec.nodeName", "POD_NAME": "metadata.name", "POD_UID": "metadata.uid"}
_HOST_PROCESS = {"windowsOptions": {"hostProcess": True, "runAsUserName": "NT AUTHORITY\\SYSTEM"}}


def render(plan: Plan, target: Target, node: Object, settings: PlanSettings, *, has_twin: bool = False) -> Object:
    """`has_twin` says that another node shares this one's hostname, or its name up to the first dot."""
    spec = plan.spec
    labels = {key: value for key, value in plan.labels.items() if "cattle.io/" not in key} | {
        names.CONTROLLER: settings.controller_name,
        names.PLAN: plan.name,
        names.NODE: names.shortened(node.name),
        names.VERSION: target.version,
        names.EXCLUSIVE: str(spec.exclusive).lower(),
        names.hash_label(plan.name): target.hash,
    }
    private = ("cattle.io/", "kubectl.kubernetes.io/", names.RETRY)
    annotations = {key: value for key, value in plan.annotations.items() if not any(part in key for part in private)}
    ttl = max(settings.job_ttl_seconds_after_finish, math.ceil(post_complete_delay(spec)) + 60)
    *before, upgrade = _containers(plan, target, node, settings)
    pod = _present(
        hostIPC=True,
        hostPID=True,
        hostNetwork=True,
        dnsPolicy="ClusterFirstWithHostNet",
        restartPolicy="Never",
        serviceAccountName=spec.service_account_name,
        priorityClassName=spec.priority_class_name,
        imagePullSecrets=spec.image_pull_secrets,
        affinity=_affinity(plan, node, has_twin),
        tolerations=[
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"},
            *spec.tolerations,
        ],
        volumes=_volumes(spec),
        initContainers=before,
        containers=[upgrade],
    )
    place = node.name if has_twin else node.name.partition(".")[0]
    return Job(
        names.shortened(f"apply-{plan.name}-on-{place}-with-{target.hash}"),
        plan.namespace,
        metadata={
            "labels": labels,
            "annotations": annotations | {names.TTL: str(ttl)},
            "ownerReferences": [plan.raw.owner_reference() | {"blockOwnerDeletion": False}],
        },
        spec=_present(
            completions=1,
            parallelism=1,
            backoffLimit=settings.job_backoff_limit,
            podReplacementPolicy=settings.job_pod_replacement_policy,
            ttlSecondsAfterFinished=ttl,
            activeDeadlineSeconds=deadline(spec, settings),
            template={"metadata": _present(labels=labels, annotations=annotations), "spec": pod},
        ),
    )


def essence(job: Object) -> str:
    """A digest of what could make a Job succeed where an earlier one failed; labels and annotations cannot."""
    spec = job["spec"]
    return digest([spec["template"]["spec"], spec.get("activeDeadlineSeconds")], 12)


def deadline(spec: PlanSpec, settings: PlanSettings) -> int | None:
    seconds, cap = spec.job_active_deadline_secs, settings.job_active_deadline_seconds_max
    if seconds is None or seconds < 0:
        seconds = settings.job_active_deadline_seconds
    return min(filter(None, (seconds, cap)), default=None)


def drain_timeout(drain: Drain) -> str:
    """As kubectl takes it; empty if there is none."""
    if isinstance(drain.timeout, int):
        return format_duration(drain.timeout / 1e9)
    return "".join((drain.timeout or "").split()).lower()


def versioned(image: str, version: str) -> str:
    image = image.strip()
    if "@" in image or ":" in image.rpartition("/")[2]:
        return image
    if image.startswith("docker.io/"):
        image = image.removeprefix("docker.io/").removeprefix("library/")
    return f"{image}:{version}"


def _present(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def _affinity(plan: Plan, node: Object, has_twin: bool) -> Json:
    def among(key: str, value: str) -> list[Json]:
        return [{"key": key, "operator": "In", "values": [value]}]

    place = {"matchExpressions": among(names.HOSTNAME, node.labels.get(names.HOSTNAME, node.name))}
    if has_twin:
        place["matchFields"] = among("metadata.name", node.name)
    rivals = among(names.EXCLUSIVE, "true") if plan.spec.exclusive else among(names.PLAN, plan.name)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    return {
        "nodeAffinity": {required: {"nodeSelectorTerms": [place]}},
        "podAntiAffinity": {required: [{"labelSelector": {"matchExpressions": rivals}, "topologyKey": names.HOSTNAME}]},
    }


def _secret_volume(secret: str) -> str:
    return names.shortened(f"secret-{secret}").replace(".", "-")


def _volumes(spec: PlanSpec) -> list[Json]:
    files = [{"path": part, "fieldRef": {"fieldPath": f"metadata.{part}"}} for part in ("labels", "annotations")]
    secrets = {
        _secret_volume(each.name): _present(
            secretName=each.name, defaultMode=each.default_mode, optional=each.ignore_updates
        )
        for each in spec.secrets
    }
    return [
        {"name": "host-root", "hostPath": {"path": "/", "type": "Directory"}},
        {"name": "pod-info", "downwardAPI": {"defaultMode": 420, "items": files}},
        *({"name": name, "secret": source} for name, source in secrets.items()),
        *({"name": name, "hostPath": {"path": path}} for name, path in host_paths(spec).items()),
    ]


def _containers(plan: Plan, target: Target, node: Object, settings: PlanSettings) -> list[Json]:
    """In the order in which they run."""
    spec, windows = plan.spec, is_windows(node)
    facts = {"PLAN_NAME": plan.name, "PLAN_LATEST_HASH": target.hash, "PLAN_LATEST_VERSION": target.version}

    def container(name: str, image: str, given: Container, context: Json | None) -> Json:
        env = [
            *(
                {"name": f"SYSTEM_UPGRADE_{variable}", "valueFrom": {"fieldRef": {"fieldPath": path}}}
                for variable, path in _POD_FIELDS.items()
            ),
            *(variable.dump() for variable in given.envs),
            *({"name": f"SYSTEM_UPGRADE_{variable}", "value": value} for variable, value in facts.items()),
        ]
        return _present(
            name=name,
            image=image,
            imagePullPolicy=settings.job_image_pull_policy,
            command=given.command,
            args=given.args,
            env=env,
            envFrom=given.env_from,
            volumeMounts=_mounts(spec, given),
            securityContext=context,
            resources=given.resources,
        )

    made, forced = [], _HOST_PROCESS if windows else None
    if prepare := spec.prepare:
        image = versioned(prepare.image, target.version)
        made.append(container("prepare", image, prepare, forced or prepare.security_context))
    if spec.drain or spec.cordon:
        image = settings.job_kubectl_image_windows if windows else settings.job_kubectl_image
        args = ["drain", node.name, *_drain_flags(spec.drain)] if spec.drain else ["cordon", node.name]
        made.append(container(args[0], image, Container(image=image, args=args, volumes=spec.upgrade.volumes), forced))
    context = spec.upgrade.security_context
    if context is None:
        context = forced or {"privileged": settings.job_privileged, "capabilities": {"add": ["CAP_SYS_BOOT"]}}
    return [*made, container("upgrade", versioned(spec.upgrade.image, target.version), spec.upgrade, context)]


def _mounts(spec: PlanSpec, container: Container) -> list[Json]:
    def read_only(name: str, *path: str) -> Json:
        return {"name": name, "mountPath": posixpath.join(_RUN, *path), "readOnly": True}

    return [
        {"name": "host-root", "mountPath": "/host"},
        read_only("pod-info", "pod"),
        *(read_only(_secret_volume(each.name), "secrets", each.path or each.name) for each in spec.secrets),
        *({"name": volume.name, "mountPath": volume.destination} for volume in container.volumes),
    ]


def drained_pods(drain: Drain) -> LabelSelector:
    """Raises `ValueError` for a bad `podSelector`."""
    given = label_selector(drain.pod_selector or Selector())
    spared = label_selector(Selector(match_expressions=[Term(key=names.CONTROLLER, operator="DoesNotExist")]))
    return given.but(match_expressions=[*spared.match_expressions, *given.match_expressions])


def _drain_flags(drain: Drain) -> Sequence[str]:
    skip = drain.skip_wait_for_delete_timeout
    flags: list[tuple[bool, *tuple[str, ...]]] = [
        (True, "--pod-selector", drained_pods(drain).text()),
        (drain.ignore_daemon_sets is not False, "--ignore-daemonsets"),
        (False not in (drain.delete_local_data, drain.delete_emptydir_data), "--delete-emptydir-data"),
        (drain.force, "--force"),
        (drain.timeout not in (None, ""), "--timeout", drain_timeout(drain)),
        (drain.grace_period is not None, "--grace-period", str(drain.grace_period)),
        (drain.disable_eviction, "--disable-eviction=true"),
        (skip > 0, "--skip-wait-for-delete-timeout", str(skip)),
    ]
    return [word for wanted, *words in flags if wanted for word in words]
