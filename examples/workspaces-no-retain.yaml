# Keeps tenants from choosing deletionPolicy: Retain, whose namespaces no quota or limit counts.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: workspaces-no-retain}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [tenancy.towline.dev], apiVersions: ["*"], resources: [workspaces], operations: [CREATE, UPDATE]}
  validations:
    # A Workspace that has it already must stay writable, or its finalizer could never go.
    - expression: >-
        object.?spec.?deletionPolicy.orValue('') != 'Retain' ||
        (oldObject != null && oldObject.?spec.?deletionPolicy.orValue('') == 'Retain')
      message: the deletion policy Retain is not allowed here
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: workspaces-no-retain}
spec:
  policyName: workspaces-no-retain
  validationActions: [Deny]
