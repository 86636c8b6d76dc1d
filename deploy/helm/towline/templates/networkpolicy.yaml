{{- /* Egress is left open: workers dial API servers, member clusters and Redis pods, wherever those are. */}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "towline.metadata" (dict "root" . "component" "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "towline.instance" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {{- include "towline.instance" . | nindent 14 }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: 9090}]
      from: {{ toJson . }}
    {{- end }}
    {{- with .Values.networkPolicy.flowerFrom }}
    - ports: [{port: 5555}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
