"""Kubeconfigs and manifests read the same however they were saved, and bad ones are named."""

import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from towline import Access, Failure, Namespace, connect, read_manifests
from towline.workers.access import load_access

MANIFEST = (
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  at: 8:00\n  day: 2027-01-02\n  on: é\n  1: =\n"
)
PARSED = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "a"},
    "data": {"at": "8:00", "day": "2027-01-02", "on": "é", "1": "="},
}
SAVED = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "empty-documents": lambda text: f"---\n# nothing\n---\n{text}\n---\n\n".encode(),
    "trailing-spaces": lambda text: text.replace("\n", "  \n").encode(),
}


def kubeconfig(user, **cluster):
    return yaml.safe_dump(
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u", "namespace": "home"}}],
            "clusters": [{"name": "k", "cluster": {"server": "https://127.0.0.1:1/"} | cluster}],
            "users": [{"name": "u", "user": user}],
        }
    )


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_how_a_file_was_saved_makes_no_difference(save, tmp_path):
    (tmp_path / "a.yaml").write_bytes(save(MANIFEST))
    (tmp_path / "config").write_bytes(save(kubeconfig({"token": "t"})))
    assert read_manifests([tmp_path]) == [PARSED]
    assert load_access(tmp_path / "config") == Access("https://127.0.0.1:1", "t", namespace="home")


def test_json_and_lists_are_manifests_too(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"kind": "List", "items": [PARSED, PARSED]}, indent="\t"))
    assert read_manifests([tmp_path / "a.json"]) == [PARSED, PARSED]


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{chr(98 + n)}: &{chr(98 + n)} [{', '.join([f'*{chr(97 + n)}'] * 9)}]\n" for n in range(10)
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("kind: A\nkind: B\n", "line 2.*'kind' is given twice"),
        ("a:\n\tb: c\n", "line 2: not valid YAML"),
        ("just words", "expected a Kubernetes object"),
        ("apiVersion: v1\nkind: A\n", "metadata.name is missing"),
        (BOMB, "holds over 2,000,000 values"),
        ("a: &a [*a]", "holds over"),
        ("[" * 1000, "nests over 200 deep"),
        (MANIFEST.encode("cp1252"), "save it as UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_manifest_is_named(content, cause, tmp_path):
    (tmp_path / "bad.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(Failure, match=rf"bad\.yaml.*{cause}"):
        read_manifests([tmp_path / "bad.yaml"])


def test_kubeconfigs_merge_as_in_kubectl(tmp_path, monkeypatch):
    (tmp_path / "second").mkdir()
    (tmp_path / "first").write_text("users: [{name: u, user: {token: first}}]\n")
    (tmp_path / "second/ca.pem").write_text("authority")
    (tmp_path / "second/config").write_text(kubeconfig({"token": "second"}, **{"certificate-authority": "ca.pem"}))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/first:{tmp_path}/second/config")
    assert (load_access().token, load_access().ca) == ("first", b"authority")
    with pytest.raises(Failure, match="no context named 'typo'; it has: c"):
        load_access(context="typo")


def test_a_credential_plugin_logs_in_and_the_servers_certificate_is_checked(lab, tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": lab.hub.token}}
    (tmp_path / "plugin.py").write_text(f"print({json.dumps(answer)!r})")
    user = {"exec": {"apiVersion": version, "command": sys.executable, "args": [str(tmp_path / "plugin.py")]}}
    trusted = {"certificate-authority-data": base64.b64encode(lab.hub.ca_file.read_bytes()).decode()}
    (tmp_path / "good").write_text(kubeconfig(user, server=lab.hub.url, **trusted))
    (tmp_path / "untrusted").write_text(kubeconfig(user, server=lab.hub.url))
    (tmp_path / "misnamed").write_text(
        kubeconfig(user, server=lab.hub.url, **trusted, **{"tls-server-name": "other.invalid"})
    )
    assert connect(tmp_path / "good").get(Namespace, "default").name == "default"
    for name in ("untrusted", "misnamed"):
        with pytest.raises(Failure, match=r"SSL|certificate"):
            connect(tmp_path / name).get(Namespace, "default")


@pytest.mark.parametrize(
    "user", [{"exec": {"command": "true"}}, {"auth-provider": {"name": "gcp"}}, {"tokenFile": "/x"}]
)
def test_someone_elses_kubeconfig_cannot_run_programs_or_read_files(user):
    with pytest.raises(Failure, match="would run a program or read a file"):
        Access.from_kubeconfig(kubeconfig(user).encode(), "the Secret")


def test_threads_that_load_one_kubeconfig_at_once_all_get_its_ca():
    config = yaml.safe_load(kubeconfig({"token": "t"}))
    config["clusters"][0]["cluster"] = {"server": "https://127.0.0.1:1", "certificate-authority-data": "Y2E="}
    with ThreadPoolExecutor(8) as pool:
        loaded = pool.map(lambda _: Access.from_kubeconfig(json.dumps(config).encode(), "the Secret"), range(200))
        assert {access.ca for access in loaded} == {b"ca"}


def test_a_token_cannot_add_a_header():
    with pytest.raises(Failure, match="line break"):
        Access("https://127.0.0.1:1", "a\r\nImpersonate-User: root")
