"""The default StorageClass and its provisioner. A volume is a folder that every node of the cluster can mount."""

import shutil
from pathlib import Path

from towline.lab.api import Api, ApiError, Json, Watch

PROVISIONER = "lab.towline.dev"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    def __init__(self, api: Api, folder: Path) -> None:
        self._api, self._folder = api, folder
        api.apply(
            "/apis/storage.k8s.io/v1/storageclasses/standard",
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
                "provisioner": PROVISIONER,
                "allowVolumeExpansion": True,
            },
        )
        self.watches = [
            Watch(api, "/api/v1/persistentvolumeclaims", self._claim_changed),
            Watch(api, "/api/v1/persistentvolumes", self._volume_changed),
        ]

    def _claim_changed(self, claim: Json, gone: bool) -> None:
        meta, spec, status = claim["metadata"], claim["spec"], claim["status"]
        asked_of = meta.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
        if gone or "deletionTimestamp" in meta or asked_of != PROVISIONER:
            return
        size = {"storage": spec["resources"]["requests"]["storage"]}
        try:
            if "volumeName" not in spec:
                self._provision(claim, size)
            elif status.get("phase") == "Bound" and status.get("capacity") != size:
                self._api.patch(f"/api/v1/persistentvolumes/{spec['volumeName']}", {"spec": {"capacity": size}})
                path = f"/api/v1/namespaces/{meta['namespace']}/persistentvolumeclaims/{meta['name']}/status"
                self._api.patch(path, {"status": {"capacity": size}})
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def _provision(self, claim: Json, size: Json) -> None:
        meta, spec = claim["metadata"], claim["spec"]
        name = f"pvc-{meta['uid']}"
        storage_class = self._api.get(f"/apis/storage.k8s.io/v1/storageclasses/{spec['storageClassName']}")
        volume = {
            "capacity": size,
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
            **self._source(name),
        }
        body = {"metadata": {"name": name, "annotations": {_PROVISIONED_BY: PROVISIONER}}, "spec": volume}
        self._api.create("/api/v1/persistentvolumes", body)

    def _source(self, name: str) -> Json:
        """The fields that tell a node where a new volume is."""
        return {"csi": {"driver": PROVISIONER, "volumeHandle": name}}

    def _volume_changed(self, volume: Json, gone: bool) -> None:
        meta = volume["metadata"]
        if meta.get("annotations", {}).get(_PROVISIONED_BY) != PROVISIONER:
            return
        released = volume["status"].get("phase") == "Released"
        if gone:
            shutil.rmtree(self._folder / meta["name"], ignore_errors=True)
        elif released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            self._api.delete(f"/api/v1/persistentvolumes/{meta['name']}")
