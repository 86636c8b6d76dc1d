"""How a pod's spec turns into a local command."""

from pathlib import Path

import pytest

from towline.lab import LabError
from towline.lab.nodes.environment import expand, map_paths, resource_value
from towline.lab.nodes.images import known_image
from towline.lab.nodes.volumes import inside

MOUNTS = {"/data": Path("/lab/d"), "/data/tls": Path("/lab/t"), "/etc/app": Path("/lab/data")}


@pytest.mark.parametrize(
    ("text", "mapped"),
    [
        ("/data", "/lab/d"),
        ("--dir=/data/x", "--dir=/lab/d/x"),
        ("/data/tls/key /data/tlsx", "/lab/t/key /lab/d/tlsx"),
        ("cat '/etc/app/a' >/data/b;ls \"/data\"", "cat '/lab/data/a' >/lab/d/b;ls \"/lab/d\""),
        ("/etc/app-auth /database /data.bak /var/data", None),
        ('$X/data ${X}/data "$X"/data $(X)/data http://data', None),
    ],
)
def test_mount_paths_are_replaced_only_where_they_start_a_word(text, mapped):
    assert map_paths(text, MOUNTS) == (mapped or text)


def test_variables_expand_as_in_kubernetes():
    assert expand("$(A) $$(A) $$$(A) $(B) $A $(A", {"A": "$(A)1"}) == "$(A)1 $(A) $$(A)1 $(B) $A $(A"


def test_a_resource_is_rounded_up_to_its_divisor():
    container = {"resources": {"limits": {"memory": "1536Ki", "cpu": "250m"}}}
    assert resource_value(container, {"resource": "limits.memory", "divisor": "0"}) == "1572864"
    assert resource_value(container, {"resource": "limits.memory", "divisor": "1Mi"}) == "2"
    assert resource_value(container, {"resource": "limits.cpu"}) == "1"


@pytest.mark.parametrize(
    ("image", "package"),
    [
        ("redis", "redis-8.8"),
        ("redis:8", "redis-8.8"),
        ("redis:7-alpine", "redis-7.4"),
        ("docker.io/library/redis:7.2.4@sha256:00", "redis-7.2"),
        ("valkey/valkey:9.0", "valkey-9.0"),
        ("rancher/kubectl:v1.30.3", None),
    ],
)
def test_a_tag_chooses_the_server(image, package):
    assert known_image(image).package() == package


@pytest.mark.parametrize("tag", ["8.80", "88", "nope"])
def test_no_other_version_is_passed_off_as_the_one_asked_for(tag):
    with pytest.raises(LabError, match="has no redis"):
        known_image(f"redis:{tag}").package()


@pytest.mark.parametrize("path", ["/etc", "//etc", "../../etc", "/a/../../etc"])
def test_a_host_path_stays_under_its_root(tmp_path, path):
    assert inside(tmp_path, path) == tmp_path / "etc"
