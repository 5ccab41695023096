# Chart values that turn everything on.
image: {pullSecrets: [registry]}
options: {only: [rich1], max-events: 16000000, transport: nghttp2, poll: 0.5}
models:
  volume: {persistentVolumeClaim: {claimName: models}}
  path: production
tls: {secretName: certificate, requireClientCertificate: true}
token: {secretName: callers}
gpu: {count: 1}
service: {type: LoadBalancer, annotations: {note: text}}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: monitoring}}
autoscaling: {enabled: true}
env: [{name: TZ, value: UTC}]
podAnnotations: {note: text}
podLabels: {team: rich}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
