image:
  # Build the Dockerfile, push it to your registry, and name it here.
  repository: localhost/ringserve
  # By default the chart's appVersion, then -cpu or -gpu.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of secrets.
  pullSecrets: []

# Not used with autoscaling.
replicas: 2

# Options of `ringserve serve`, without their dashes, such as `only: [rich1]` or `queue-mib: 64`.
# Calls are balanced over pods, so many pods of one worker share a load best.
options:
  workers: 1
  threads: 1

# One core for each worker's thread. A CPU limit would stall requests for tens of milliseconds.
# Each worker needs about 300 MB and, when flooded, the 512 MiB of `queue-mib`.
resources:
  requests: {cpu: 1, memory: 1Gi}
  limits: {memory: 2Gi}

models:
  # Any volume source, such as `persistentVolumeClaim: {claimName: models}`. It is mounted
  # read-only. Without one, the image's own models are served.
  volume: {}
  # The folder in that volume that holds NAME/VERSION.
  path: ""

tls:
  # A secret with tls.crt and tls.key, as cert-manager and `kubectl create secret tls` make.
  secretName: ""
  # Admit only clients signed by that secret's ca.crt. Athena and LArSoft cannot show one.
  requireClientCertificate: false

token:
  # A secret whose key `token` callers must send as a bearer token. Needs TLS.
  # CMSSW, Athena and LArSoft cannot send one.
  secretName: ""

gpu:
  # GPUs for each pod. Above 0 it selects the GPU image.
  count: 0
  resourceName: nvidia.com/gpu
  runtimeClassName: ""

shutdown:
  # A stopping pod goes on taking requests for this long, while clients and balancers learn of it.
  drainDelaySeconds: 10
  # Accepted work then has this long to finish.
  graceSeconds: 25

# Clients look for new pods only when they reconnect, so ask them to. 0 never asks.
maxConnectionAgeSeconds: 60

# Time allowed for loading, which includes compiling on a processor that the image does not cover.
startupSeconds: 300

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# One address that balances connections. The headless service, which balances calls, is always made.
service:
  type: ClusterIP
  annotations: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  interval: 15s
  # What your Prometheus selects monitors and rules by, such as `release: kube-prometheus-stack`.
  labels: {}

# Needs KEDA, and a Prometheus that scrapes the pods. A target of 0 is left out.
autoscaling:
  enabled: false
  prometheusAddress: http://prometheus-operated.monitoring:9090
  minReplicas: 2
  maxReplicas: 20
  # A request's mean wait in the queue.
  queueSeconds: 0.005
  # The share of requests refused for a full queue or a deadline. Refusing keeps the queue short.
  refusedShare: 0.01
  # Of the CPU request. A flood of tiny calls fills the core before it fills the queue.
  cpuPercent: 70

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  runAsNonRoot: true

env: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
