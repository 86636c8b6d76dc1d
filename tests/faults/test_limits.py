"""At a limit all is well. Past it the refusal names the cause, needs little memory, and holds up nothing else."""

import resource
import subprocess

import psutil
import pytest

from tests.faults.scenarios import TOLERANT
from tests.tasks.fleet.shapes import config_map, on, override, policy, selecting
from tests.tasks.workspaces.driver import TYPE, WORKSPACE
from towline import ApiError, Terminal
from towline.lab.isolation import TOWLINE, isolated_env
from towline.tasks.plans.api import Plan
from towline.tasks.redis import RedisCluster
from towline.testing import events_of, wait_until
from towline.workers.nesting import parse_reply

MEBIBYTE = 2**20
SELECTOR = {"apiVersion": "v1", "kind": "ConfigMap"}
UPGRADE = {"version": "v1", "upgrade": {"image": "example"}}
ECHOES = "a: &a " + "x" * 500_000 + "\nb: [" + "*a," * 100_000 + "]\n"
"""Under a mebibyte, and 50 GB once expanded."""
DOUBLINGS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def terms(count):
    return {"matchExpressions": [{"key": "a", "operator": "Exists"}] * count}


def names(count):
    return [{"name": f"n{number}"} for number in range(count)]


def with_rules(count):
    return override("a", "default", []) | {"spec": {"overrideRules": [{"overriders": {}}] * count}}


SCHEMA_LIMITS = {
    "spec.shards": (128, lambda n: RedisCluster.KIND("a", "default", spec={"shards": n})),
    "spec.replicasPerShard": (5, lambda n: RedisCluster.KIND("a", "default", spec={"replicasPerShard": n})),
    "spec.config": (256, lambda n: RedisCluster.KIND("a", "default", spec={"config": {f"k{i}": 1 for i in range(n)}})),
    "spec.resourceSelectors": (1000, lambda n: policy("a", "default", [SELECTOR] * n)),
    "matchExpressions": (64, lambda n: policy("a", "default", [SELECTOR | {"labelSelector": terms(n)}])),
    "clusterNames": (1000, lambda n: policy("a", "default", [SELECTOR], on(*map(str, range(n))))),
    "spec.overrideRules": (1000, with_rules),
    "spec.secrets": (100, lambda n: Plan.KIND("a", "default", spec=UPGRADE | {"secrets": names(n)})),
    "spec.extend.with": (16, lambda n: TYPE("a", spec={"extend": {"with": names(n)}})),
    "spec.templates": (200, lambda n: TYPE("a", spec={"templates": [{}] * n})),
    "spec.members": (200, lambda n: WORKSPACE("a", "default", spec={"members": names(n)})),
}


@pytest.fixture(scope="module")
def capped(world):
    """None of the stack's processes can grow by more than 512 MiB."""
    roots = [psutil.Process(process.pid) for process in (*world.stack.workers, *world.stack.watchers)]
    for process in [*roots, *(child for root in roots for child in root.children())]:
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 512 * MEBIBYTE, resource.RLIM_INFINITY))
    return world


@pytest.mark.parametrize("field", SCHEMA_LIMITS)
def test_the_api_server_takes_a_spec_at_its_limit_and_refuses_one_past_it(world, field):
    def submit(obj):
        path = world.hub.resolve(obj["apiVersion"], obj["kind"]).path(obj["metadata"].get("namespace", ""))
        world.hub.request("POST", path, obj, query={"dryRun": "All"}, timeout=60)

    limit, build = SCHEMA_LIMITS[field]
    submit(build(limit))
    with pytest.raises(ApiError, match=rf"{field}.* {limit}\b"):
        submit(build(limit + 1))


def test_a_type_may_stand_for_64_types_and_no_more(capped):
    tenancy, chain = capped.tenancy, []
    for _ in range(65):
        chain.append(tenancy.add_type(bases=chain[-1:]))
    fitting, too_deep = map(tenancy.create, chain[-2:])
    tenancy.reaches(fitting, "Ready")
    tenancy.reports(too_deep, "Ready", "WorkspaceTypesInvalid", "more than 64 types")


def warning(world, obj, words):
    def found():
        return [event for event in events_of(world.cluster, obj) if event.type == "Warning" and words in event.message]

    return wait_until(found, f"a warning of {words!r}", show=lambda: events_of(world.cluster, obj))


@pytest.mark.parametrize(
    ("name", "content", "overriders", "words"),
    [
        (
            "echoes",
            ECHOES,
            {"fieldOverrider": [{"fieldPath": "/data/a", "yaml": [{"subPath": "/a", "operator": "remove"}]}]},
            "once its aliases are expanded",
        ),
        (
            "bulky",
            "x",
            {"plaintext": [{"path": "/data/b", "operator": "add", "value": "x" * 300_000}]},
            "annotations: Too long",
        ),
    ],
    ids=["echoes", "bulky"],
)
def test_a_copy_that_an_override_would_blow_up_is_refused(capped, name, content, overriders, words):
    template = config_map(name, capped.namespace, {"a": content})
    capped.fleet.apply(override(name, capped.namespace, [selecting(template)], **overriders), template)
    capped.fleet.apply(policy(name, capped.namespace, [selecting(template)], on("member1", **TOLERANT)))
    warning(capped, template, words)
    assert capped.fleet.get(template, "member1") is None
    capped.fleet.delete(template)


@pytest.mark.parametrize("depth", [300, 3000])
def test_an_object_that_nests_too_deep_is_refused_and_its_kind_is_still_served(capped, depth):
    """Sent as text, since the client could not encode it."""
    tenancy, name = capped.tenancy, f"deep-{depth}"
    deep = '{"a":' * depth + "1" + "}" * depth
    template = f'{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"a"}},"more":{deep}}}'
    body = f'{{"apiVersion":"{TYPE.api_version}","kind":"{TYPE.kind}","metadata":{{"name":"{name}"}},'
    capped.hub.api.request("POST", TYPE.path(), f'{body}"spec":{{"templates":[{template}]}}}}'.encode(), timeout=60)
    warning(capped, tenancy.get(tenancy.create(name)), "nests over 200 deep")
    tenancy.ready(tenancy.add_type())
    with pytest.raises(Terminal, match="nests over 200 deep"):
        capped.hub.replace(next(each for each in capped.hub.list(TYPE) if each.name == name))


def test_only_the_levels_past_the_limit_are_cut_and_brackets_in_text_do_not_count():
    parsed = parse_reply(b'{"text":"[{\\"[\\\\","deep":' + b"[" * 2000 + b'"]"' + b"]" * 2000 + b',"after":[1]}')
    assert (parsed["text"], parsed["after"]) == ('[{"[\\', [1])
    assert repr(parsed["deep"]) == "[" * 199 + "{'towline.dev/nested-too-deep': ''}" + "]" * 199


def refusal(world, *command, stdin=""):
    """With 512 MiB and 20 s of CPU, which a busy machine does not use up."""
    argv = ["sh", "-c", 'ulimit -d 524288; ulimit -t 20; exec "$@"', "sh", *TOWLINE, *command]
    env = isolated_env(world.stack.env | {"KUBECONFIG": str(world.cluster.kubeconfig)})
    done = subprocess.run(argv, env=env, input=stdin, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("command", "stdin", "words"),
    [
        ("fleet preview -f /dev/zero", "", "larger than 32 MiB"),
        ("fleet preview -f -", ECHOES, "once its aliases are expanded"),
        ("fleet preview -f -", DOUBLINGS, "over 2,000,000 values"),
        ("plan preview -f -", "[" * 201 + "]" * 201, "nests over 200 deep"),
        ("enqueue Rebalance" + " a" * 1001, "", "at most 1000 keys"),
    ],
    ids=["endless file", "echoed text", "doubled lists", "deep file", "keys"],
)
def test_a_command_refuses_input_past_its_limit(world, command, stdin, words):
    assert words in refusal(world, *command.split(), stdin=stdin)
