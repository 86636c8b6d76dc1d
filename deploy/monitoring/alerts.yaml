# Prometheus alerting rules. With the Prometheus Operator, put `groups` under a PrometheusRule's `spec`.
groups:
  - name: towline
    rules:
      - alert: TowlineHasNoLeader
        expr: max(leader_election_master_status) < 1 or absent(towline_workers)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No watcher is leading with a working broker, so changes go unnoticed.
      - alert: TowlineHasNoWorker
        expr: towline_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker runs the {{ $labels.family }} family.
      - alert: TowlineWatchIsFailing
        expr: towline_watch_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The watch of {{ $labels.watch }} is failing. `towline status` shows why.
      - alert: TowlineKeysAreFailing
        expr: towline_failing_keys > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} keeps failing on {{ $value }} keys. `towline status` lists them."
      - alert: TowlineIsFallingBehind
        expr: min_over_time(workqueue_depth[15m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} has had a backlog for 15 minutes. Add workers."
      - alert: TowlineWorkersAreDying
        expr: increase(controller_runtime_reconcile_timeouts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Runs of {{ $labels.controller }} keep losing their lease. Look for killed or starved workers.
      - alert: TowlineIsDroppingEvents
        expr: increase(towline_events_dropped_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: Events come faster than the API server takes them.
