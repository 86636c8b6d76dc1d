# kubectl create secret generic eu-1 --from-file=kubeconfig=eu-1.kubeconfig    (in Towline's own namespace)
apiVersion: tenancy.towline.dev/v1alpha1
kind: Shard
metadata:
  name: eu-1
  labels: {region: eu}
spec:
  kubeconfigSecretRef: {name: eu-1}
  maxWorkspaces: 200
---
apiVersion: tenancy.towline.dev/v1alpha1
kind: WorkspaceType
metadata: {name: default}
spec:
  quota:
    hard: {pods: 20, requests.cpu: 4, requests.memory: 8Gi}
  limitRange:
    limits:
      - defaultRequest: {cpu: 0.1, memory: 128Mi}
  templates:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: about}
      data: {home: "${workspace.name} lives in ${workspace.namespace} on ${workspace.shard}"}
---
# Its workspaces wait for the tasks of workspaces_initializer.py.
apiVersion: tenancy.towline.dev/v1alpha1
kind: WorkspaceType
metadata: {name: billed}
spec:
  extend:
    with: [{name: default}]
  initializer: true
  terminator: true
---
apiVersion: tenancy.towline.dev/v1alpha1
kind: Workspace
metadata: {name: checkout}
spec:
  location:
    selector:
      matchLabels: {region: eu}
  members:
    - {kind: Group, name: checkout-developers, role: edit}
  ttl: 72h
