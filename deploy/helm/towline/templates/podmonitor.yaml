{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "towline.metadata" (dict "root" . "component" "metrics") | nindent 2 }}
    {{- range $key, $value := .Values.metrics.podMonitor.labels }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "towline.instance" . | nindent 6 }}
  podMetricsEndpoints: [{port: metrics, interval: 15s}]
{{- end }}
