import json

import yaml

from tests.tasks.fleet.shapes import config_map, deployment, divided, manifest, on, override, policy, selecting
from towline.tasks.fleet.works.diff import copy_diff


def preview(fleet, tmp_path, *manifests, options=()):
    file = tmp_path / "change.yaml"
    text = "---\n" + yaml.safe_dump_all([json.loads(json.dumps(each)) for each in manifests]) + "---\n"
    file.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    return fleet.stack.towline("fleet", "preview", "-f", file, *options, check=False)


def test_a_preview_writes_nothing_and_tells_what_then_happens(fleet, ns, tmp_path):
    web = deployment("web", ns, 3)
    tag = [{"component": "Tag", "operator": "replace", "value": "canary"}]
    change = [
        web,
        policy("web", ns, [selecting(web)], divided({"member1": 2, "member2": 1})),
        policy("broad", ns, [selecting(web, namespace=ns)]),
        override("canary", ns, [], "member2", imageOverrider=tag),
    ]
    (result,) = json.loads(preview(fleet, tmp_path, *change, options=("-o", "json")).stdout)
    assert [fleet.get(each) for each in change] == [None] * 4
    assert result["policy"] == f"PropagationPolicy {ns}/web"
    assert "by a closer selector" in result["why"]
    placed = {each["cluster"]: each for each in result["clusters"] if each["placed"]}
    assert [(each["replicas"], each["action"]) for each in placed.values()] == [(2, "create"), (1, "create")]
    assert any("app:canary" in line for line in placed["member2"]["diff"])

    fleet.apply(*change)
    fleet.replicas(web, {name: each["replicas"] for name, each in placed.items()})
    fleet.copy(web, "member2", lambda c: "canary" in str(c["spec"]))
    assert preview(fleet, tmp_path, *change).stdout.count("copy: unchanged") == 2

    shown = preview(fleet, tmp_path, policy("web", ns, [selecting(web)], divided({"member1": 1}))).stdout
    changed = [
        line.split() for line in shown.splitlines() if line.strip().startswith(("+", "-")) and "replicas" in line
    ]
    assert changed == [["-", "replicas:", "2"], ["+", "replicas:", "3"]]
    assert "member2: out, as it does not match the cluster affinity\n    copy: delete" in shown
    assert fleet.get(web, "member1")["spec"]["replicas"] == 2


def test_a_preview_hides_secret_data_and_fails_on_an_override_that_cannot_apply(fleet, tmp_path):
    login = manifest("v1", "Secret", "login", "not-there-yet", stringData={"password": "correct horse"})
    broken = override("broken", login.namespace, [], "member2", plaintext=[{"path": "/no", "operator": "remove"}])
    done = preview(
        fleet, tmp_path, login, policy("p", login.namespace, [selecting(login)], on("member1", "member2")), broken
    )
    assert done.returncode == 1
    assert "password: (hidden, new)" in done.stdout
    assert "cannot remove /no" in done.stdout
    assert not any(text in done.stdout for text in ("correct horse", "Y29ycmVjdCBob3JzZQ"))


def test_a_preview_of_an_invalid_policy_gives_the_hubs_reason(fleet, ns, tmp_path):
    done = preview(fleet, tmp_path, policy("p", ns, [{"apiVersion": "v1", "kind": "Secret"}], priorty=1))
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert 'unknown field "spec.priorty"' in done.stderr


def test_a_diff_of_a_file_in_a_config_map_shows_only_the_changed_line():
    text = "".join(f"setting-{number} = on\n" for number in range(100))
    old, new = (config_map("a", "shop", {"file": each}) for each in (text, text.replace("-50 = on", "-50 = off")))
    changed = [line.replace(" ", "") for line in copy_diff(old, new) if line[0] in "+-"]
    assert changed == ["-setting-50=on", "+setting-50=off"]
