{{- /* The same objects as `towline rbac` prints, from the rules that are generated into rules.yaml. */}}

{{- define "towline.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "towline.metadata" . | nindent 2 }}
{{- end }}

{{- /* A role with `rules` and its binding to `account`: in `namespace`, or cluster-wide if that is `*`. */}}
{{- define "towline.bound" }}
{{- $release := .root.Release }}
{{- $kind := ternary "ClusterRole" "Role" (eq .namespace "*") }}
{{- $metadata := dict "name" (printf "%s:%s-%s" $release.Namespace $release.Name .name) }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $release.Name }}-{{ .account }}, namespace: {{ quote $release.Namespace }}}
{{- end }}

{{- if .Values.rbac.create }}
{{- if .Values.include }}
{{- fail "the chart does not know what your modules need; set rbac.create=false and apply the output of `towline rbac`" }}
{{- end }}
{{- if and .Values.rbac.confine (not .Values.namespaces) }}
{{- fail "rbac.confine needs `namespaces`, the namespaces to watch" }}
{{- end }}
{{- $generated := .Files.Get "rules.yaml" | fromYaml }}
{{- $places := dict
  "cluster" (list "*")
  "watched" (ternary .Values.namespaces (list "*") .Values.rbac.confine)
  "home" (list .Release.Namespace)
  "plans" (list .Values.plans.namespace) }}

{{- include "towline.account" (dict "root" . "component" "watcher") }}
{{- include "towline.bound" (dict "root" . "account" "watcher" "name" "watcher" "namespace" .Release.Namespace "rules" $generated.election) }}

{{- range $family := .Values.families }}
{{- include "towline.account" (dict "root" $ "component" $family) }}
{{- range $role, $byPlace := dig $family dict $generated.families }}
{{- $placed := dict }}
{{- range $place, $rules := $byPlace }}
{{- range get $places $place | default (list $place) }}
{{- $_ := set $placed . (concat (dig . list $placed) $rules) }}
{{- end }}
{{- end }}
{{- $who := ternary (dict "account" $family "name" $family) (dict "account" "watcher" "name" (print $family ":read")) (eq $role "worker") }}
{{- range $namespace, $rules := $placed }}
{{- include "towline.bound" (merge (dict "root" $ "namespace" $namespace "rules" $rules) $who) }}
{{- end }}
{{- end }}
{{- end }}

{{- $plans := .Values.plans.namespace }}
{{- if and (has "plans" .Values.families) (ne $plans .Release.Namespace) (not (lookup "v1" "Namespace" "" $plans)) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $plans }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}
