"""The hash is system-upgrade-controller's. Real clusters printed the first two; the short ones are kubectl's."""

from hashlib import sha224, sha256

import pytest

from tests.tasks.plans.samples import plan, secret, target
from towline.tasks.plans.hashing import secret_hash

ACCOUNT = {"serviceAccountName": "system-upgrade"}
ENVS = {"image": "i", "envs": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]}
SCRIPT = secret("os-script", {"run.sh": "ZWNobyBoaQo="})


def digest(entries):
    return {"annotations": {"upgrade.cattle.io/digest": entries}}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (plan(version="v1.23.6+rke2r1", **ACCOUNT), "d5c507264ef83171925233cdeebe1f8a21614263918690682ef945fe"),
        (
            plan(version="v0.10.0", serviceAccountName="k3os-upgrade"),
            "539c669e033d2412b0a998e19d789809e8cab1f1dc650802cd4548c3",
        ),
        (plan(version="v1.20.11+k3s1"), "f604f3bf9665aa79951c858d403c1ab37788cd30123900252d538ca2"),
        (
            plan(version="bionic", secrets=[{"name": "os-script"}], **ACCOUNT),
            "c944a8dd3b465de2e262a990d856ce1a071010dcad2f8240210ffa56",
        ),
        (
            plan(
                version="v1",
                concurrency=2,
                upgrade=ENVS,
                metadata=digest("spec.concurrency,spec.upgrade.envs"),
                **ACCOUNT,
            ),
            "4c93f848996449ddb322159dabb6ab5a5619824e883eacd21d71ee15",
        ),
    ],
)
def test_known_hashes(given, expected):
    assert target(given, [SCRIPT]).hash == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (SCRIPT, "bb2tdfbfm7"),
        (secret("", {}, "my-type"), "t75bgf6ctb"),
        (secret("", {"one": ""}, "my-type"), "74bd68bm66"),
        (secret("", {"two": "Mg==", "one": "", "three": "Mw=="}, "my-type"), "dgcb6h9tmk"),
    ],
)
def test_known_short_hashes(given, expected):
    assert secret_hash(given) == expected


def test_a_secret_is_encoded_as_go_would():
    text = rb'{"data":null,"immutable":false,"kind":"Secret","name":"s","type":"a\u003cb\u003e\u0026"}'
    expected = sha256(text).hexdigest()[:10].translate(str.maketrans("013ae", "ghkmt"))
    assert secret_hash(secret("s", type="a<b>&", immutable=False)) == expected


@pytest.mark.parametrize(
    ("entries", "spec", "rendered"),
    [
        ("spec.cordon", {"cordon": True}, "true"),
        ("spec.cordon,spec.concurrency,spec.channel", {"cordon": False, "concurrency": 0, "channel": ""}, ""),
        ("spec.jobActiveDeadlineSecs", {"jobActiveDeadlineSecs": 0}, "0"),
        ("spec.drain", {"drain": {}}, "map[]"),
        ("spec.drain", {"drain": {"force": False, "ignoreDaemonSets": False}}, "map[ignoreDaemonSets:false]"),
        ("spec.postCompleteDelay", {"postCompleteDelay": "1m"}, "1m0s"),
        (
            "spec.upgrade",
            {"upgrade": {"image": "i", "args": ["a", "", "b"], "command": []}},
            "map[args:[a  b] image:i]",
        ),
        ("spec.upgrade.args", {"upgrade": {"image": "i", "args": [" first\n", "second"]}}, "first"),
        ("spec.upgrade.envs", {"upgrade": {"image": "i", "envs": [{"name": "A", "value": ""}]}}, "map[name:A]"),
        ("spec.upgrade.envs.name", {"upgrade": ENVS}, ""),
        (
            "spec.upgrade.securityContext",
            {"upgrade": {"image": "i", "securityContext": {"runAsUser": 0, "privileged": False}}},
            "map[privileged:false runAsUser:0]",
        ),
        ("spec.nodeSelector", {"nodeSelector": {"matchLabels": {"a": ""}}}, "map[matchLabels:map[a:]]"),
        ("spec.version, spec.concurrency", {}, "v2"),
        ("metadata.name,spec.nothing", {}, "os"),
    ],
)
def test_digest_entries_are_rendered_as_go_would(entries, spec, rendered):
    assert target(plan(metadata=digest(entries), **spec)).hash == sha224(f"v2{rendered}".encode()).hexdigest()


def test_our_own_fields_never_count_even_in_a_digest_of_the_whole_spec():
    upgrade = {"image": "example/upgrade", "resources": {"limits": {"memory": "1Gi"}}}
    ours = {"suspend": True, "dependsOn": ["other"], "allowDowngrade": True, "deadlineRetries": 9, "upgrade": upgrade}
    plain = digest("spec,metadata.annotations")
    retried = {"annotations": plain["annotations"] | {"plans.towline.dev/retry": "*"}}
    assert target(plan(metadata=retried, **ours)).hash == target(plan(metadata=plain)).hash


def test_only_version_account_digest_and_secrets_count():
    edited = plan(upgrade=ENVS, drain={"force": True}, secrets=[{"name": "os-script", "ignoreUpdates": True}])
    assert target(edited, [SCRIPT]).hash == target(plan()).hash
    other = secret("other", {"a": ""})
    orders = [
        plan(secrets=[{"name": name} for name in names]) for names in (["os-script", "other"], ["other", "os-script"])
    ]
    assert len({target(each, [SCRIPT, other]).hash for each in orders}) == 2
