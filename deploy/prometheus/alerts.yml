# Alert rules for Prometheus. They expect the daemons to be scraped as the job "dsec".
groups:
  - name: dsec
    rules:
      - alert: DsecDaemonDown
        expr: up{job="dsec"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its sandboxes run on, but nobody can reach them."

      - alert: DsecDaemonRestarting
        expr: resets(dsec_uptime_seconds[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in half an hour."

      - alert: DsecNodesSilent
        expr: max(dsec_cluster_nodes{state="silent"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Silent nodes: {{ $value }}. Their sandboxes are lost once they are fenced."

      - alert: DsecSandboxesLost
        expr: sum by (instance, cause) (increase(dsec_sandbox_endings_total{blame="platform", cause!="stored"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has ended sandboxes as {{ $labels.cause }}. Its log has each one."

      - alert: DsecResultsSpoiled
        expr: |
          sum by (instance) (rate(dsec_exec_results_total{blame="platform"}[10m]))
            > 0.01 * sum by (instance) (rate(dsec_exec_results_total[10m]))
          or
          sum by (instance) (rate(dsec_call_results_total{blame="platform"}[10m]))
            > 0.01 * sum by (instance) (rate(dsec_call_results_total[10m]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the results on {{ $labels.instance }} blame the platform, and cannot be rewards."

      - alert: DsecCreatesFailing
        expr: sum by (instance) (rate(dsec_creates_total{outcome="fault"}[5m])) > 0.01 * sum by (instance) (rate(dsec_creates_total[5m]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the creates on {{ $labels.instance }} fail by its own fault."

      - alert: DsecCreatesSlow
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(dsec_create_duration_seconds_bucket{backend="container"}[10m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A tenth of the containers on {{ $labels.instance }} take over 10 s. dsec_create_phase_seconds_total says where."

      - alert: DsecNodeRefusing
        expr: dsec_admission{state=~"cordoned|pressed"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is {{ $labels.state }}. `dsec nodes` says why."

      - alert: DsecDiskFilling
        expr: dsec_disk_free_bytes < 2 * dsec_disk_reserve_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse creates for lack of disk."

      - alert: DsecStoreFailing
        expr: rate(dsec_store_failing_seconds_total[5m]) > 0.05
        labels: { severity: critical }
        annotations:
          summary: "Reads of images on {{ $labels.instance }} are waiting for a store that fails."
