# For `promtool test rules`. Instance "bad" has every trouble; "good" is as busy, and must raise nothing.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="dsec", instance="bad"}', values: 0x20 }
      - { series: 'up{job="dsec", instance="good"}', values: 1x20 }
      - { series: 'dsec_uptime_seconds{instance="bad"}', values: 50 9 70 9 70 9+60x15 }
      - { series: 'dsec_uptime_seconds{instance="good"}', values: 50 9+60x19 }
      - { series: 'dsec_cluster_nodes{instance="bad", state="silent"}', values: 1x20 }
      - { series: 'dsec_sandbox_endings_total{instance="bad", cause="evicted", blame="platform"}', values: 0x15 1x5 }
      - { series: 'dsec_sandbox_endings_total{instance="good", cause="stored", blame="platform"}', values: 0+9x20 }
      - { series: 'dsec_sandbox_endings_total{instance="good", cause="killed", blame="caller"}', values: 0+9x20 }
      - { series: 'dsec_exec_results_total{instance="bad", blame="platform"}', values: 0+20x20 }
      - { series: 'dsec_exec_results_total{instance="bad", blame="workload"}', values: 0+1000x20 }
      - { series: 'dsec_exec_results_total{instance="good", blame="platform"}', values: 0+5x20 }
      - { series: 'dsec_exec_results_total{instance="good", blame="workload"}', values: 0+1000x20 }
      - { series: 'dsec_creates_total{instance="bad", outcome="fault"}', values: 0+20x20 }
      - { series: 'dsec_creates_total{instance="good", outcome="fault"}', values: 0x20 }
      - { series: 'dsec_creates_total{instance="good", outcome="rejected"}', values: 0+20x20 }
      - { series: 'dsec_create_duration_seconds_bucket{instance="bad", backend="container", le="10"}', values: 0+8x20 }
      - { series: 'dsec_create_duration_seconds_bucket{instance="bad", backend="container", le="30"}', values: 0+10x20 }
      - { series: 'dsec_create_duration_seconds_bucket{instance="bad", backend="container", le="+Inf"}', values: 0+10x20 }
      - { series: 'dsec_create_duration_seconds_bucket{instance="good", backend="container", le="10"}', values: 0+10x20 }
      - { series: 'dsec_create_duration_seconds_bucket{instance="good", backend="container", le="+Inf"}', values: 0+10x20 }
      - { series: 'dsec_admission{instance="bad", state="pressed"}', values: 1x20 }
      - { series: 'dsec_admission{instance="good", state="draining"}', values: 1x20 }
      - { series: 'dsec_disk_free_bytes{instance="bad"}', values: 19x20 }
      - { series: 'dsec_disk_reserve_bytes{instance="bad"}', values: 10x20 }
      - { series: 'dsec_disk_free_bytes{instance="good"}', values: 21x20 }
      - { series: 'dsec_disk_reserve_bytes{instance="good"}', values: 10x20 }
      - { series: 'dsec_store_failing_seconds_total{instance="bad"}', values: 0+10x20 }
      - { series: 'dsec_store_failing_seconds_total{instance="good"}', values: 5x20 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 10 }]
      - expr: ALERTS{instance="good"}
        eval_time: 20m
        exp_samples: []
