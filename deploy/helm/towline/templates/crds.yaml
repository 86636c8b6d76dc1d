{{- /* Helm's own crds folder is never upgraded, and could not refuse to replace another product's CRD. */}}
{{- if .Values.crds.install }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
{{- $args := ternary (list "install" "--take-over") (list "install") .Values.crds.takeOver }}
{{- $job := dict "root" . "component" "crds" "account" "crds" "args" $args "resources" .Values.beat.resources "families" .Values.families "include" .Values.include }}
{{- $rule := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "verbs" (list "get" "create" "patch") }}
{{- include "towline.account" $job }}
  annotations: {{ toJson $first }}
{{- include "towline.bound" (merge (dict "name" "crds" "namespace" "*" "rules" (list $rule) "annotations" $first) $job) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "towline.metadata" $job | nindent 2 }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 1
  template:
    {{- include "towline.pod" $job | nindent 4 }}
      restartPolicy: Never
      containers:
        - {{ include "towline.container" $job | indent 10 | trim }}
{{- end }}
