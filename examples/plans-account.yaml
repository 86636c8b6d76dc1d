# What Plans need before the first one is applied. A cluster that has run system-upgrade-controller has all of it.
apiVersion: v1
kind: Namespace
metadata:
  name: system-upgrade
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: system-upgrade, namespace: system-upgrade}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: system-upgrade-jobs}
rules:
  # kubectl cordon and kubectl drain
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: system-upgrade-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system-upgrade-jobs}
subjects:
  - {kind: ServiceAccount, name: system-upgrade, namespace: system-upgrade}
