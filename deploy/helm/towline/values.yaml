image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The families to run, of redis, fleet, plans and workspaces. Each has its own workers and its own account.
families: []
# Your own modules, in /app of your image. They need rbac.create=false and the output of `towline rbac`.
include: []
# The namespaces to watch; all by default.
namespaces: []
# More variables for every Towline process, such as TOWLINE_LOG_LEVEL: debug.
env: {}

crds:
  # Run `towline install` before each install and upgrade. Uninstalling never removes a CRD.
  install: true
  # Replace CRDs that another product installed.
  takeOver: false

rbac:
  create: true
  # Grant rights in `namespaces` alone, where a family allows it.
  confine: false

plans:
  # Whoever can create a Plan in this namespace is root on every node.
  namespace: system-upgrade

watcher:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# For the workers of every family.
worker:
  replicas: 2
  concurrency: 12
  resources:
    requests: {cpu: 100m, memory: 192Mi}
  # With KEDA and Prometheus, in place of `replicas`.
  autoscaling:
    enabled: false
    # The address of a Prometheus that scrapes the watchers, such as http://prometheus.monitoring:9090.
    prometheus: ""
    minReplicas: 1
    maxReplicas: 10
    # The waiting keys that call for one worker.
    backlog: 100
# What differs from `worker`, by family, such as fleet: {replicas: 6}.
workers: {}

beat:
  resources:
    requests: {cpu: 10m, memory: 96Mi}

flower:
  enabled: true
  # A Secret whose key `login` holds user:password. By default one is generated.
  loginSecret: ""
  resources:
    requests: {cpu: 20m, memory: 128Mi}

broker:
  # For a broker of your own: a Secret with the key `url`, and `sentinel-password` if the Sentinels have one.
  urlSecret: ""
  # A Secret to mount at /etc/towline/broker, for a URL that ends in ?ssl_ca_certs=/etc/towline/broker/ca.crt.
  tlsSecret: ""
  sentinelPrimary: mymaster
  # The rest is for the bundled Redis, which runs unless urlSecret is set.
  image: redis:8.8
  # A Secret whose key `password` holds letters and digits. By default one is generated.
  passwordSecret: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}

metrics:
  # For the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}

networkPolicy:
  enabled: true
  # Who may read the metrics, and who may reach Flower, as NetworkPolicy peers. `kubectl port-forward` always can.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  flowerFrom: []

# For every pod.
pod:
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # On OpenShift, set runAsUser and runAsGroup to null.
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
