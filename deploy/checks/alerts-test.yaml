# promtool test rules deploy/checks/alerts-test.yaml
rule_files: [../helm/ringserve/files/alerts.yaml]
tests:
  - name: a healthy service with a few refusals and mistakes raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="ringserve",instance="a"}', values: 1x30}
      - {series: 'up{job="other",instance="x"}', values: 0x30}
      - {series: 'ringserve_ready{job="ringserve",instance="a"}', values: 1x30}
      - {series: 'ringserve_model_info{job="ringserve",instance="a",model="m",version="1",checksum="c"}', values: 1x30}
      - {series: 'ringserve_worker_restarts_total{job="ringserve",instance="a"}', values: 2x30}
      - {series: 'ringserve_requests_total{job="ringserve",model="m"}', values: 0+1000x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="m",code="RESOURCE_EXHAUSTED"}', values: 0+9x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="m",code="INVALID_ARGUMENT"}', values: 0+45x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="m",code="INTERNAL"}', values: 3x30}
      - {series: 'ringserve_requests_total{job="ringserve",model="idle"}', values: 0x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="idle",code="DEADLINE_EXCEEDED"}', values: 0x30}
      - {series: 'ringserve_latency_seconds_bucket{job="ringserve",model="m",stage="queue",le="0.05"}', values: 0+995x30}
      - {series: 'ringserve_latency_seconds_bucket{job="ringserve",model="m",stage="queue",le="1"}', values: 0+1000x30}
      - {series: 'ringserve_latency_seconds_bucket{job="ringserve",model="m",stage="queue",le="+Inf"}', values: 0+1000x30}
      - {series: 'ringserve_bundle_missing{job="ringserve",instance="a",model="m"}', values: 0x30}
      - {series: 'ringserve_queue_depth{job="ringserve",instance="a",model="m"}', values: 3x30}
      - {series: 'ringserve_batch_size_count{job="ringserve",instance="a",model="m"}', values: 0+100x30}
      - {series: 'ringserve_memory_waiting{job="ringserve",instance="a"}', values: 0x14 4x5 0x10}
      - {series: 'ringserve_connections_dropped_total{job="ringserve",cause="handshake"}', values: 0+6x30}
      - {series: 'ringserve_tracks_total{job="ringserve",model="m",status="good"}', values: 0+10000x30}
      - {series: 'ringserve_tracks_total{job="ringserve",model="m",status="mismatched_light"}', values: 0+50x30}
      - {series: 'ringserve_species_tracks_total{job="ringserve",model="m",species="K"}', values: 0+1500x30}
      - {series: 'ringserve_rows_total{job="ringserve",model="m",array="hits"}', values: 0+10000x30}
      - {series: 'ringserve_ignored_hits_total{job="ringserve",model="m"}', values: 0+1000x30}
      - {series: 'ringserve_mask_hits_total{job="ringserve",model="m"}', values: 0+10000x30}
      - {series: 'ringserve_mask_kept_hits_total{job="ringserve",model="m"}', values: 0+500x30}
      # A steady negative shift, and a server that restarts.
      - {series: 'ringserve_fitted_sum{job="ringserve",instance="a",model="m",constant="shift_x"}', values: 0-2000x30}
      - {series: 'ringserve_fitted_count{job="ringserve",instance="a",model="m",constant="shift_x"}', values: 0+1000x30}
      - {series: 'ringserve_fitted_sum{job="ringserve",instance="b",model="m",constant="shift_x"}', values: 9000-200x14 0-200x15}
      - {series: 'ringserve_fitted_count{job="ringserve",instance="b",model="m",constant="shift_x"}', values: 900+100x14 0+100x15}
    promql_expr_test:
      - expr: round(ringserve:fitted_mean, 0.001)
        eval_time: 20m
        exp_samples: [{labels: '{job="ringserve",model="m",constant="shift_x"}', value: -2}]
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: one server goes, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="ringserve",instance="a"}', values: 1 0x20}
      - {series: 'up{job="ringserve",instance="b"}', values: 1x20}
      - {series: 'ringserve_ready{job="ringserve",instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: RingserveServerNotReady, eval_time: 5m}
      - {alertname: RingserveDown, eval_time: 9m}
      - alertname: RingserveDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No ringserve server is ready.}
      - alertname: RingserveServerNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, instance: a}
            exp_annotations: {summary: a is unreachable or not ready.}
          - exp_labels: {severity: warning, job: ringserve, instance: b}
            exp_annotations: {summary: b is unreachable or not ready.}

  - name: an overloaded model
    interval: 1m
    input_series:
      - {series: 'ringserve_requests_total{job="ringserve",model="m"}', values: 0+900x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="m",code="RESOURCE_EXHAUSTED"}', values: 0+40x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="m",code="DEADLINE_EXCEEDED"}', values: 0+60x30}
      - {series: 'ringserve_latency_seconds_bucket{job="ringserve",model="m",stage="queue",le="0.1"}', values: 0+810x30}
      - {series: 'ringserve_latency_seconds_bucket{job="ringserve",model="m",stage="queue",le="0.2"}', values: 0+900x30}
      - {series: 'ringserve_latency_seconds_bucket{job="ringserve",model="m",stage="queue",le="+Inf"}', values: 0+900x30}
    alert_rule_test:
      - {alertname: RingserveRefusing, eval_time: 4m}
      - {alertname: RingserveBadRequests, eval_time: 15m}
      - alertname: RingserveRefusing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringserve, model: m}
            exp_annotations: {summary: m refuses 10% of its requests.}
      - alertname: RingserveQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m}
            exp_annotations: {summary: 1% of m requests wait over 190ms.}

  - name: callers ask for a model that is not there, and one request hits a fault
    interval: 1m
    input_series:
      - {series: 'ringserve_requests_total{job="ringserve",model="m",version="1"}', values: 0+80x30}
      - {series: 'ringserve_errors_total{job="ringserve",code="NOT_FOUND"}', values: 0+20x30}
      - {series: 'ringserve_errors_total{job="ringserve",model="m",version="1",code="INTERNAL"}', values: 0 0 1x28}
      - {series: 'ringserve_worker_restarts_total{job="ringserve",instance="a"}', values: 0 0 1x28}
    alert_rule_test:
      - alertname: RingserveInternalErrors
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringserve, model: m, version: "1"}
            exp_annotations: {summary: m version 1 fails on some requests.}
      - alertname: RingserveWorkerDied
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, instance: a}
            exp_annotations: {summary: a replaced a dead or frozen worker.}
      - {alertname: RingserveInternalErrors, eval_time: 20m}
      - {alertname: RingserveWorkerDied, eval_time: 20m}
      - alertname: RingserveBadRequests
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve}
            exp_annotations: {summary: "20% of requests are malformed, misdirected or unauthenticated."}

  - name: a new version reaches one server whole and the other damaged
    interval: 1m
    input_series:
      - {series: 'ringserve_ready{job="ringserve",instance="a"}', values: 1x30}
      - {series: 'ringserve_ready{job="ringserve",instance="b"}', values: 1x30}
      - {series: 'ringserve_model_info{job="ringserve",instance="a",model="m",version="1",checksum="c"}', values: 1x30}
      - {series: 'ringserve_model_info{job="ringserve",instance="b",model="m",version="1",checksum="c"}', values: 1x30}
      - {series: 'ringserve_model_info{job="ringserve",instance="a",model="m",version="2",checksum="d"}', values: 1x30}
      - {series: 'ringserve_bundle_refused{job="ringserve",instance="b",model="m",version="2"}', values: 1x30}
    alert_rule_test:
      - {alertname: RingserveBundleRefused, eval_time: 1m}
      - {alertname: RingserveModelsDiffer, eval_time: 10m}
      - alertname: RingserveBundleRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m, version: "2"}
            exp_annotations: {summary: m version 2 is in the models folder but cannot be served.}
      - alertname: RingserveModelsDiffer
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m, version: "2", checksum: d}
            exp_annotations: {summary: Only some servers have this copy of m version 2.}

  - name: a server loses its mount, its model hangs, its memory fills and handshakes fail
    interval: 1m
    input_series:
      - {series: 'ringserve_bundle_missing{job="ringserve",instance="a",model="m",version="1"}', values: 0 1x20}
      - {series: 'ringserve_queue_depth{job="ringserve",instance="a",model="m"}', values: 0 5x20}
      - {series: 'ringserve_batch_size_count{job="ringserve",instance="a",model="m"}', values: 0 7x20}
      - {series: 'ringserve_memory_waiting{job="ringserve",instance="a"}', values: 0 2x20}
      - {series: 'ringserve_connections_dropped_total{job="ringserve",cause="handshake"}', values: 0+600x20}
    alert_rule_test:
      - alertname: RingserveModelsMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringserve, instance: a, model: m}
            exp_annotations: {summary: "a has lost the files of m, and would not survive a restart."}
      - alertname: RingserveModelStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringserve, instance: a, model: m}
            exp_annotations: {summary: "Requests wait for m on a, and no batch ends."}
      - alertname: RingserveMemoryFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, instance: a}
            exp_annotations: {summary: Callers of a wait for room in its memory budget.}
      - alertname: RingserveConnectionsDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, cause: handshake}
            exp_annotations: {summary: "Connections are being cut off, with the cause handshake."}

  - name: a producer sends hits in the wrong unit
    interval: 1m
    input_series:
      - {series: 'ringserve_tracks_total{job="ringserve",model="m",status="good"}', values: 0+800x20}
      - {series: 'ringserve_tracks_total{job="ringserve",model="m",status="mismatched_light"}', values: 0+200x20}
      - {series: 'ringserve_rows_total{job="ringserve",model="m",array="hits"}', values: 0+1000x20}
      - {series: 'ringserve_ignored_hits_total{job="ringserve",model="m"}', values: 0+400x20}
    alert_rule_test:
      - alertname: RingserveLightMismatch
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringserve, model: m}
            exp_annotations: {summary: The light does not match 20% of the tracks sent to m.}
      - alertname: RingserveHitsIgnored
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m}
            exp_annotations: {summary: 40% of the hits sent to m miss the sensors or the time gate.}

  - name: after two steady hours the gas thins by 4%, a mirror moves and the light dims
    interval: 1m
    input_series:
      - {series: 'ringserve_tracks_total{job="ringserve",model="m",status="good"}', values: 0+1000x150}
      - {series: 'ringserve_species_tracks_total{job="ringserve",model="m",species="K"}', values: 0+100x120 12400+400x29}
      - {series: 'ringserve_mask_hits_total{job="ringserve",model="m"}', values: 0+10000x150}
      - {series: 'ringserve_mask_kept_hits_total{job="ringserve",model="m"}', values: 0+500x120 60100+100x29}
      - {series: 'ringserve_fitted_count{job="ringserve",model="m",constant="refractive_index"}', values: 0+1000x150}
      - {series: 'ringserve_fitted_sum{job="ringserve",model="m",constant="refractive_index"}', values: 0+1001.4x120 121169.344+1001.344x29}
      - {series: 'ringserve_fitted_count{job="ringserve",model="m",constant="shift_x"}', values: 0+1000x150}
      - {series: 'ringserve_fitted_sum{job="ringserve",model="m",constant="shift_x"}', values: 0x120 -2000-2000x29}
      - {series: 'ringserve_fitted_count{job="ringserve",model="m",constant="light"}', values: 0+1000x150}
      - {series: 'ringserve_fitted_sum{job="ringserve",model="m",constant="light"}', values: 0+1000x120 120600+600x29}
    alert_rule_test:
      - {alertname: RingserveSpeciesShifted, eval_time: 120m}
      - {alertname: RingserveMaskRateShifted, eval_time: 120m}
      - {alertname: RingserveDetectorDrifted, eval_time: 120m}
      - alertname: RingserveSpeciesShifted
        eval_time: 145m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m, species: K}
            exp_annotations: {summary: The share of K in the answers of m has changed.}
      - alertname: RingserveMaskRateShifted
        eval_time: 145m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m}
            exp_annotations: {summary: The share of hits that m keeps has halved or doubled.}
      - alertname: RingserveDetectorDrifted
        eval_time: 145m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringserve, model: m, constant: refractive_index}
            exp_annotations: {summary: The refractive_index that events fit in m has moved.}
          - exp_labels: {severity: warning, job: ringserve, model: m, constant: shift_x}
            exp_annotations: {summary: The shift_x that events fit in m has moved.}
          - exp_labels: {severity: warning, job: ringserve, model: m, constant: light}
            exp_annotations: {summary: The light that events fit in m has moved.}
