# Every selector names job="ringserve". The chart puts its release's own labels in that place.
groups:
  - name: ringserve
    rules:
      - alert: RingserveDown
        expr: absent(ringserve_ready{job="ringserve"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No ringserve server is ready.

      - alert: RingserveServerNotReady
        expr: up{job="ringserve"} == 0 or ringserve_ready{job="ringserve"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is unreachable or not ready."

      - alert: RingserveRefusing
        expr: |
          sum by (job, namespace, model) (rate(ringserve_errors_total{job="ringserve",code=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
          / (
            sum by (job, namespace, model) (rate(ringserve_requests_total{job="ringserve"}[5m]))
            + sum by (job, namespace, model) (rate(ringserve_errors_total{job="ringserve"}[5m]))
          ) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} refuses {{ $value | humanizePercentage }} of its requests."

      - alert: RingserveQueueSlow
        expr: |
          histogram_quantile(0.99, sum by (job, namespace, model, le) (
            rate(ringserve_latency_seconds_bucket{job="ringserve",stage="queue"}[5m])
          )) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of {{ $labels.model }} requests wait over {{ $value | humanizeDuration }}."

      - alert: RingserveInternalErrors
        expr: sum by (job, namespace, model, version) (increase(ringserve_errors_total{job="ringserve",code="INTERNAL"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} version {{ $labels.version }} fails on some requests."

      - alert: RingserveBadRequests
        expr: |
          sum by (job, namespace) (rate(ringserve_errors_total{job="ringserve",code=~"INVALID_ARGUMENT|NOT_FOUND|UNAUTHENTICATED"}[5m]))
          / (
            sum by (job, namespace) (rate(ringserve_requests_total{job="ringserve"}[5m]))
            + sum by (job, namespace) (rate(ringserve_errors_total{job="ringserve"}[5m]))
          ) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are malformed, misdirected or unauthenticated."

      - alert: RingserveBundleRefused
        expr: max by (job, namespace, model, version) (ringserve_bundle_refused{job="ringserve"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} version {{ $labels.version }} is in the models folder but cannot be served."

      - alert: RingserveModelsDiffer
        expr: |
          count by (job, namespace, model, version, checksum) (ringserve_model_info{job="ringserve"} and on (job, namespace, instance) ringserve_ready{job="ringserve"} == 1)
          < on (job, namespace) group_left count by (job, namespace) (ringserve_ready{job="ringserve"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Only some servers have this copy of {{ $labels.model }} version {{ $labels.version }}."

      - alert: RingserveWorkerDied
        expr: increase(ringserve_worker_restarts_total{job="ringserve"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} replaced a dead or frozen worker."

      - alert: RingserveModelsMissing
        expr: max by (job, namespace, instance, model) (ringserve_bundle_missing{job="ringserve"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost the files of {{ $labels.model }}, and would not survive a restart."

      - alert: RingserveModelStuck
        expr: |
          min_over_time(ringserve_queue_depth{job="ringserve"}[2m]) > 0
          and increase(ringserve_batch_size_count{job="ringserve"}[2m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Requests wait for {{ $labels.model }} on {{ $labels.instance }}, and no batch ends."

      - alert: RingserveMemoryFull
        expr: ringserve_memory_waiting{job="ringserve"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers of {{ $labels.instance }} wait for room in its memory budget."

      - alert: RingserveConnectionsDropped
        expr: sum by (job, namespace, cause) (rate(ringserve_connections_dropped_total{job="ringserve"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Connections are being cut off, with the cause {{ $labels.cause }}."

  # What the answers say about the detector. The recorded shares exist only while there are enough
  # rows for a change to mean something, and are compared with their own last six hours.
  - name: ringserve-detector
    rules:
      - record: ringserve:species_share
        expr: |
          sum by (job, namespace, model, species) (rate(ringserve_species_tracks_total{job="ringserve"}[10m]))
          / on (job, namespace, model) group_left ()
          (sum by (job, namespace, model) (rate(ringserve_tracks_total{job="ringserve",status="good"}[10m])) > 5)

      - record: ringserve:mask_keep_rate
        expr: |
          sum by (job, namespace, model) (rate(ringserve_mask_kept_hits_total{job="ringserve"}[10m]))
          / (sum by (job, namespace, model) (rate(ringserve_mask_hits_total{job="ringserve"}[10m])) > 100)

      # A sum of shifts can fall, which rate() would take for a restart. Servers that did restart are left out.
      - record: ringserve:fitted_mean
        expr: |
          sum by (job, namespace, model, constant) (
            delta(ringserve_fitted_sum{job="ringserve"}[10m]) and resets(ringserve_fitted_count{job="ringserve"}[10m]) == 0
          ) / (sum by (job, namespace, model, constant) (
            delta(ringserve_fitted_count{job="ringserve"}[10m]) and resets(ringserve_fitted_count{job="ringserve"}[10m]) == 0
          ) > 100)

      - alert: RingserveLightMismatch
        expr: |
          sum by (job, namespace, model) (rate(ringserve_tracks_total{job="ringserve",status="mismatched_light"}[5m]))
          / sum by (job, namespace, model) (rate(ringserve_tracks_total{job="ringserve"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The light does not match {{ $value | humanizePercentage }} of the tracks sent to {{ $labels.model }}."

      - alert: RingserveHitsIgnored
        expr: |
          sum by (job, namespace, model) (rate(ringserve_ignored_hits_total{job="ringserve"}[5m]))
          / sum by (job, namespace, model) (rate(ringserve_rows_total{job="ringserve",array="hits"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the hits sent to {{ $labels.model }} miss the sensors or the time gate."

      - alert: RingserveSpeciesShifted
        expr: abs(ringserve:species_share{job="ringserve"} - avg_over_time(ringserve:species_share{job="ringserve"}[6h])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The share of {{ $labels.species }} in the answers of {{ $labels.model }} has changed."

      - alert: RingserveMaskRateShifted
        expr: abs(log2(ringserve:mask_keep_rate{job="ringserve"} / avg_over_time(ringserve:mask_keep_rate{job="ringserve"}[6h]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The share of hits that {{ $labels.model }} keeps has halved or doubled."

      - alert: RingserveDetectorDrifted
        expr: |
          abs(
            (ringserve:fitted_mean{job="ringserve",constant="refractive_index"} - 1)
            / (avg_over_time(ringserve:fitted_mean{job="ringserve"}[6h]) - 1) - 1
          ) > 0.02
          or abs(ringserve:fitted_mean{job="ringserve",constant=~"shift_x|shift_y|start_time"} - avg_over_time(ringserve:fitted_mean{job="ringserve"}[6h])) > 1
          or abs(ringserve:fitted_mean{job="ringserve",constant="light"} - 1) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.constant }} that events fit in {{ $labels.model }} has moved."
