# Upgrades k3s: the servers one at a time, then the agents two at a time. Apply plans-account.yaml first.
# Set the version to the next minor release at most, and look before you apply: towline plan preview -f plans-k3s.yaml
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata: {name: servers, namespace: system-upgrade}
spec:
  version: v1.34.3+k3s1
  concurrency: 1
  nodeSelector:
    matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
  tolerations: [{operator: Exists}]
  serviceAccountName: system-upgrade
  cordon: true
  upgrade: {image: rancher/k3s-upgrade}
---
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata: {name: agents, namespace: system-upgrade}
spec:
  version: v1.34.3+k3s1
  dependsOn: [servers]
  concurrency: 2
  nodeSelector:
    matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]
  serviceAccountName: system-upgrade
  drain: {timeout: 5m}
  upgrade: {image: rancher/k3s-upgrade}
