"""A pod's volumes, as folders inside the lab's directory."""

import os
import shutil
import tempfile
from pathlib import Path

from towline.lab.api import Api, Json
from towline.lab.credentials import write_private
from towline.lab.errors import LabError
from towline.lab.nodes.environment import Read, field_value, resource_value

Files = dict[str, tuple[bytes, int]]
"""Content and mode, by path."""


def inside(root: Path, path: str) -> Path:
    """`path` as if `root` were `/`. Neither `..` nor a link leads out."""
    target = root / os.path.normpath(f"/{path}").lstrip("/")
    if not target.resolve().is_relative_to(root.resolve()):
        raise LabError(f"{path} is a link that leads out of {root}")
    return target


class Volumes:
    def __init__(self, api: Api, folder: Path, host_root: Path, claims: Path, read: Read) -> None:
        self._api, self._folder, self._host_root, self._claims, self._read = api, folder, host_root, claims, read
        self._paths: dict[str, Path] = {}
        self._written: dict[str, Files] = {}
        self.token: str | None = None
        """The pod's ServiceAccount token, if a volume holds one."""

    def sync(self, pod: Json) -> None:
        """Set up every volume, and bring those made from API objects up to date."""
        for volume in pod["spec"].get("volumes", []):
            name = volume["name"]
            if kind := next(
                (kind for kind in ("configMap", "secret", "downwardAPI", "projected") if kind in volume), ""
            ):
                try:
                    self._publish(name, self._project(pod, kind, volume[kind]))
                except LabError:
                    if name not in self._paths:  # Once mounted, a volume keeps its last content.
                        raise
            elif name not in self._paths:
                self._paths[name] = self._attach(pod, volume)

    def mounts(self, container: Json) -> dict[str, Path]:
        mounts = {}
        for mount in container.get("volumeMounts", []):
            path = inside(self._paths[mount["name"]], mount.get("subPath", ""))
            if not path.exists():
                path.mkdir(parents=True)
            if at := mount["mountPath"].rstrip("/"):
                mounts[at] = path
        return mounts

    def _attach(self, pod: Json, volume: Json) -> Path:
        if "hostPath" in volume:
            path = inside(self._host_root, volume["hostPath"]["path"])
            if volume["hostPath"].get("type", "").startswith("File"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        elif "persistentVolumeClaim" in volume:
            namespace, name = pod["metadata"]["namespace"], volume["persistentVolumeClaim"]["claimName"]
            claim = self._api.get(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}")
            if claim["status"].get("phase") != "Bound":
                raise LabError(f'persistentvolumeclaim "{name}" is not bound')
            path = self._claims / claim["spec"]["volumeName"]
        else:
            path = self._folder / volume["name"]
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
        return path

    def _project(self, pod: Json, kind: str, source: Json, mode: int = 0o644) -> Files:
        mode = source.get("defaultMode", mode)
        files: Files = {}
        if kind == "projected":
            for part in source.get("sources", []):
                for part_kind, part_source in part.items():
                    files |= self._project(pod, part_kind, part_source, mode)
        elif kind == "serviceAccountToken":
            self.token = self.token or self._issue_token(pod, source)
            files[source["path"]] = (self.token.encode(), mode)
        elif kind == "downwardAPI":
            for item in source.get("items", []):
                files[item["path"]] = (_downward(pod, item).encode(), item.get("mode", mode))
        elif kind in ("configMap", "secret"):
            name, optional = source.get("secretName") or source["name"], source.get("optional", False)
            data = self._read(f"{kind.lower()}s", name, optional)
            for item in source.get("items") or [{"key": key, "path": key} for key in data]:
                if item["key"] in data:
                    files[item["path"]] = (data[item["key"]], item.get("mode", mode))
                elif not optional:
                    raise LabError(f'{kind} "{name}" has no key {item["key"]}')
        return files

    def _issue_token(self, pod: Json, source: Json) -> str:
        meta = pod["metadata"]
        request = {
            "expirationSeconds": source["expirationSeconds"],
            "audiences": [source["audience"]] if source.get("audience") else [],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]},
        }
        account = f"/api/v1/namespaces/{meta['namespace']}/serviceaccounts/{pod['spec']['serviceAccountName']}"
        return str(self._api.create(f"{account}/token", {"spec": request})["status"]["token"])

    def _publish(self, name: str, files: Files) -> None:
        """Change all files at once, as a kubelet does: they are links through `..data`, and that one link moves."""
        if self._written.get(name) == files:
            return
        folder = self._folder / name
        folder.mkdir(parents=True, exist_ok=True)
        version = Path(tempfile.mkdtemp(dir=folder, prefix=".."))
        for path, (content, mode) in files.items():
            write_private(inside(version, path), content, mode | 0o400)
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")
        wanted = {path.partition("/")[0] for path in files}
        present = set(os.listdir(folder)) - {"..data", version.name}
        for entry in wanted - present:
            (folder / entry).symlink_to(f"..data/{entry}")
        for stale in (folder / entry for entry in present - wanted):
            if stale.is_symlink():
                stale.unlink()
            elif stale.name.startswith(".."):
                shutil.rmtree(stale)
        self._written[name], self._paths[name] = files, folder


def _downward(pod: Json, item: Json) -> str:
    if "fieldRef" in item:
        return field_value(pod, item["fieldRef"]["fieldPath"])
    reference = item["resourceFieldRef"]
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    return resource_value(next((c for c in containers if c["name"] == reference["containerName"]), {}), reference)
