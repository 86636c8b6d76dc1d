{{/* What the pods share. Most of these take a dict with `root`, the chart's context, and the pod's `component`. */}}

{{- define "towline.instance" -}}
app.kubernetes.io/name: towline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "towline.selector" -}}
{{ include "towline.instance" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "towline.metadata" -}}
name: {{ .root.Release.Name }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "towline.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
{{- end }}

{{/* A pod template up to its containers. Without an `account`, it gets no API token. */}}
{{- define "towline.pod" -}}
{{- $pod := .root.Values.pod -}}
metadata:
  labels:
    {{- include "towline.selector" . | nindent 4 }}
    {{- /* A Plan's drain spares the pods that have this label, whatever its value. */}}
    upgrade.cattle.io/controller: towline
    {{- range $key, $value := $pod.labels }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
  annotations:
    {{- range $key, $value := $pod.annotations }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  {{- if .account }}
  serviceAccountName: {{ .root.Release.Name }}-{{ .account }}
  {{- else }}
  automountServiceAccountToken: false
  {{- end }}
  {{- /* A Service named towline-metrics would otherwise set TOWLINE_METRICS_PORT. */}}
  enableServiceLinks: false
  {{- /* As process 1, a program that is still starting would ignore SIGTERM. */}}
  shareProcessNamespace: true
  securityContext: {{ toJson $pod.securityContext }}
  nodeSelector: {{ toJson $pod.nodeSelector }}
  tolerations: {{ toJson $pod.tolerations }}
  priorityClassName: {{ $pod.priorityClassName | quote }}
  imagePullSecrets:
    {{- range .root.Values.image.pullSecrets }}
    - name: {{ quote . }}
    {{- end }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "towline.selector" . | nindent 10 }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with .tlsSecret }}
    - {name: broker-tls, secret: {secretName: {{ quote . }}}}
    {{- end }}
{{- end }}

{{- define "towline.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if .tlsSecret }}
  - {name: broker-tls, mountPath: /etc/towline/broker, readOnly: true}
  {{- end }}
{{- end }}

{{/* A container that runs `towline` with `args`, for `families` and the modules in `include`. It ends in its `env`. */}}
{{- define "towline.container" -}}
{{- $values := .root.Values -}}
{{- $repository := required "set image.repository to where you pushed the image that the Dockerfile builds" $values.image.repository -}}
name: towline
image: {{ printf "%s:%s" $repository (include "towline.text" ($values.image.tag | default .root.Chart.AppVersion)) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
args: {{ toJson .args }}
resources: {{ toJson .resources }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "towline.confined" . }}
env:
  {{- $env := dict
    "TOWLINE_FAMILIES" (join "," .families)
    "TOWLINE_INCLUDE" (join "," .include)
    "TOWLINE_NAMESPACES" (join "," $values.namespaces)
    "TOWLINE_NAMESPACE" .root.Release.Namespace
    "TOWLINE_INSTANCE" (replace "." "-" .root.Release.Name)
    "TOWLINE_METRICS_ADDRESS" "0.0.0.0"
    "TOWLINE_METRICS_PORT" "9090"
    "TOWLINE_SENTINEL_PRIMARY" $values.broker.sentinelPrimary
    "SYSTEM_UPGRADE_CONTROLLER_NAMESPACE" $values.plans.namespace }}
  {{- range $name, $value := $values.env }}
  {{- if or (hasKey $env $name) (has $name (list "TOWLINE_BROKER_URL" "TOWLINE_SENTINEL_PASSWORD" "FLOWER_BASIC_AUTH")) }}
  {{- fail (printf "env.%s: the chart sets this itself; see values.yaml for the value that decides it" $name) }}
  {{- end }}
  {{- $_ := set $env $name $value }}
  {{- end }}
  {{- range $name, $value := $env }}
  - {name: {{ quote $name }}, value: {{ include "towline.text" $value | replace "$" "$$" | quote }}}
  {{- end }}
{{- end }}

{{/* Helm reads 1000000 as a float, which `toString` would write as 1e+06. */}}
{{- define "towline.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{- define "towline.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}, optional: {{ has "optional" (slice . 3) }}}
{{- end }}

{{- define "towline.brokerSecret" -}}
{{ .Values.broker.passwordSecret | default (printf "%s-broker" .Release.Name) }}
{{- end }}

{{- define "towline.flowerSecret" -}}
{{ .Values.flower.loginSecret | default (printf "%s-flower" .Release.Name) }}
{{- end }}

{{/* A Secret whose `key` keeps the value that it has in the cluster, or else gets `prefix` and a password. */}}
{{- define "towline.generatedSecret" -}}
{{- $found := lookup "v1" "Secret" .root.Release.Namespace (printf "%s-%s" .root.Release.Name .component) -}}
apiVersion: v1
kind: Secret
metadata: {{- include "towline.metadata" . | nindent 2 }}
data:
  {{ .key }}: {{ dig "data" .key (printf "%s%s" .prefix (randAlphaNum 40) | b64enc) $found | quote }}
{{- end }}

{{/* The Deployment of one of the Procfile's processes. Without `replicas`, an autoscaler decides. */}}
{{- define "towline.process" -}}
{{- $broker := .root.Values.broker }}
{{- $_ := set . "tlsSecret" $broker.tlsSecret }}
{{- $flower := eq .component "flower" }}
{{- $port := ternary "http" "metrics" $flower }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ .replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "towline.selector" . | nindent 6 }}
  template:
    {{- include "towline.pod" . | nindent 4 }}
      terminationGracePeriodSeconds: {{ .grace | default 30 }}
      containers:
        - {{ include "towline.container" . | indent 10 | trim }}
            {{- if $broker.urlSecret }}
            {{- include "towline.fromSecret" (list "TOWLINE_BROKER_URL" $broker.urlSecret "url") | nindent 12 }}
            {{- include "towline.fromSecret" (list "TOWLINE_SENTINEL_PASSWORD" $broker.urlSecret "sentinel-password" "optional") | nindent 12 }}
            {{- else }}
            {{- include "towline.fromSecret" (list "BROKER_PASSWORD" (include "towline.brokerSecret" .root) "password") | nindent 12 }}
            - name: TOWLINE_BROKER_URL
              value: redis://:$(BROKER_PASSWORD)@{{ .root.Release.Name }}-broker:6379/0
            {{- end }}
            {{- if $flower }}
            {{- include "towline.fromSecret" (list "FLOWER_BASIC_AUTH" (include "towline.flowerSecret" .root) "login") | nindent 12 }}
            {{- end }}
          ports:
            - {name: {{ $port }}, containerPort: {{ ternary 5555 9090 $flower }}}
          startupProbe:
            tcpSocket: {port: {{ $port }}}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {port: {{ $port }}, path: {{ ternary "/healthcheck" "/readyz" $flower }}}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {port: {{ $port }}, path: {{ ternary "/healthcheck" "/healthz" $flower }}}
            {{- /* Longer than the wait for a silent broker, which is no reason to restart. */}}
            timeoutSeconds: 15
            periodSeconds: 15
            terminationGracePeriodSeconds: 30
{{- end }}
