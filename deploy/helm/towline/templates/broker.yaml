{{- if not .Values.broker.urlSecret }}
{{- $broker := dict "root" . "component" "broker" }}
{{- if not .Values.broker.passwordSecret }}
{{ include "towline.generatedSecret" (merge (dict "key" "password" "prefix" "") $broker) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "towline.metadata" $broker | nindent 2 }}
spec:
  selector: {{- include "towline.selector" $broker | nindent 4 }}
  ports: [{name: redis, port: 6379}]
---
# It keeps nothing on disk: the watcher rebuilds all that it holds.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "towline.metadata" $broker | nindent 2 }}
spec:
  replicas: 1
  # Two brokers at once would each give out the same lease.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "towline.selector" $broker | nindent 6 }}
  template:
    {{- include "towline.pod" $broker | nindent 4 }}
      containers:
        - name: redis
          image: {{ .Values.broker.image | quote }}
          command:
            - sh
            - -ec
            - |
              case $REDISCLI_AUTH in ""|*[!A-Za-z0-9]*)
                echo "The broker's password must be letters and digits, with no newline at its end." >&2; exit 1
              esac
              printf 'requirepass %s\nsave ""\n' "$REDISCLI_AUTH" >/tmp/redis.conf
              exec redis-server /tmp/redis.conf
          workingDir: /tmp
          env:
            {{- include "towline.fromSecret" (list "REDISCLI_AUTH" (include "towline.brokerSecret" .) "password") | nindent 12 }}
          ports: [{name: redis, containerPort: 6379}]
          resources: {{ toJson .Values.broker.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "towline.confined" $broker | nindent 10 }}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            timeoutSeconds: 10
            periodSeconds: 15
{{- end }}
