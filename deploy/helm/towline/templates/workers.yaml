{{- /* The family of an included module is its top-level package. */}}
{{- $pools := dict }}
{{- range .Values.families }}
{{- $_ := set $pools . (dict "families" (list .) "include" list) }}
{{- end }}
{{- range .Values.include }}
{{- if hasSuffix ".py" . }}
{{- fail (printf "include: %s: name the module, without .py" .) }}
{{- end }}
{{- $family := first (splitList "." .) }}
{{- $_ := set $pools $family (dict "families" list "include" (append (dig $family "include" list $pools) .)) }}
{{- end }}
{{- range $family, $_ := .Values.workers }}
{{- if not (hasKey $pools $family) }}
{{- fail (printf "workers.%s: that family is not run; add it to `families`" $family) }}
{{- end }}
{{- end }}

{{- range $family, $pool := $pools }}
{{- $own := mergeOverwrite (deepCopy $.Values.worker) (dig $family dict $.Values.workers) }}
{{- $account := lower $family | replace "_" "-" | trimAll "-" }}
{{- $args := list "worker" (printf "--concurrency=%d" (int $own.concurrency)) }}
{{- /* A module that imports another family's kinds loads its tasks too, for which this account has no rights. */}}
{{- $others := without (keys $pools | sortAlpha) $family }}
{{- if and $pool.include $others }}
{{- $args = append $args (print "--exclude-queues=towline." (join ",towline." $others)) }}
{{- end }}
{{- /* The grace outlasts a task's timeout of 300 s. An idle worker stops at once. */}}
{{- $worker := merge (dict "root" $ "component" (print "worker-" $account) "account" $account "args" $args "resources" $own.resources "grace" 330) $pool }}
{{- if not $own.autoscaling.enabled }}
{{- $_ := set $worker "replicas" $own.replicas }}
{{- end }}
{{- include "towline.process" $worker }}

{{- if $own.autoscaling.enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "towline.metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ $.Release.Name }}-{{ $worker.component }}
  minReplicaCount: {{ $own.autoscaling.minReplicas }}
  maxReplicaCount: {{ $own.autoscaling.maxReplicas }}
  pollingInterval: 15
  triggers:
    {{- /* Celery's lists are kept short on purpose, so KEDA's Redis scaler would see no backlog. */}}
    - type: prometheus
      metadata:
        serverAddress: {{ required "set worker.autoscaling.prometheus to the address of your Prometheus" $own.autoscaling.prometheus | quote }}
        query: {{ printf "sum(workqueue_depth{namespace=%q,pod=~\"%s-watcher-.*\",family=%q})" $.Release.Namespace $.Release.Name $family | quote }}
        threshold: {{ int $own.autoscaling.backlog | quote }}
{{- end }}
{{- end }}
