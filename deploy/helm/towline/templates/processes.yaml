{{- $known := keys (.Files.Get "rules.yaml" | fromYaml).families | sortAlpha }}
{{- range .Values.families }}
{{- if not (has . $known) }}
{{- fail (printf "families: there is no family %q; choose from %s" . (join ", " $known)) }}
{{- end }}
{{- end }}
{{- if not (or .Values.families .Values.include) }}
{{- fail (printf "name the families to run, as in --set 'families={%s}'" (join "," $known)) }}
{{- end }}

{{- $all := dict "root" . "families" .Values.families "include" .Values.include }}
{{- $watcher := dict "component" "watcher" "account" "watcher" "args" (list "watcher") }}
{{- include "towline.process" (merge (deepCopy .Values.watcher) $watcher $all) }}
{{- $beat := dict "component" "beat" "account" "watcher" "args" (list "beat") "replicas" 1 }}
{{- include "towline.process" (merge (deepCopy .Values.beat) $beat $all) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "towline.metadata" (dict "root" . "component" "watcher") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "towline.selector" (dict "root" . "component" "watcher") | nindent 6 }}

{{- if .Values.flower.enabled }}
{{- $args := list "flower" "--address=0.0.0.0" "--port=5555" }}
{{- $flower := merge (dict "component" "flower" "args" $args "replicas" 1 "resources" .Values.flower.resources) $all }}
{{- include "towline.process" $flower }}
---
apiVersion: v1
kind: Service
metadata: {{- include "towline.metadata" $flower | nindent 2 }}
spec:
  selector: {{- include "towline.selector" $flower | nindent 4 }}
  ports: [{name: http, port: 5555}]
{{- if not .Values.flower.loginSecret }}
---
{{ include "towline.generatedSecret" (merge (dict "key" "login" "prefix" "towline:") $flower) }}
{{- end }}
{{- end }}
