rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a healthy cluster raises nothing, also through a failover
    interval: 5m
    input_series:
      - {series: 'up{job="tamp",instance="a"}', values: 1x300}
      - {series: 'tamp_operation_buckets{job="tamp",instance="a"}', values: 0x9 stale}
      - {series: 'tamp_operation_buckets{job="tamp",instance="b"}', values: _x10 0x290}
      - {series: 'tamp_policy_missed_runs{instance="a",policy="weekly"}', values: 3x9 stale}
      - {series: 'tamp_policy_missed_runs{instance="b",policy="weekly"}', values: _x10 3x290}
      - {series: 'tamp_executor_up{executor="e1"}', values: 1 0 1x298}
      - {series: tamp_last_operation_failed, values: 0x300}
      - {series: tamp_last_success_timestamp_seconds, values: 0x300}
      - {series: tamp_store_bytes, values: 10000000000x300}
      - {series: tamp_reclaimable_bytes, values: 4000000000x300}
      - {series: tamp_pinned_bytes, values: 1000x300}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[25h])', eval_time: 25h, exp_samples: []}

  - name: services that are down
    interval: 5m
    input_series:
      - {series: 'up{job="tamp",instance="a"}', values: 0x3}
      - {series: 'tamp_executor_up{instance="a",executor="e1"}', values: 0 0 stale}
      - {series: 'tamp_executor_up{instance="b",executor="e1"}', values: _ _ 0}
    alert_rule_test:
      - alertname: TampServiceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: tamp, instance: a}
            exp_annotations: {summary: a does not answer.}
      - alertname: TampNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: tamp}
            exp_annotations: {summary: "No planner leads, so nothing is compacted. Run `tamp status`."}
      - alertname: TampExecutorDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, executor: e1}
            exp_annotations: {summary: "Executor e1 is down. Start it, or `tamp forget` it."}

  - name: runs that fail, are missed or are long ago
    interval: 5m
    input_series:
      - {series: 'tamp_last_operation_failed{instance="a"}', values: 1x3}
      - {series: 'tamp_last_operation_failed{instance="n",file="geth.prom"}', values: 1x3}
      - {series: 'tamp_policy_missed_runs{instance="a",policy="weekly"}', values: 0 0 1}
      - {series: 'tamp_last_success_timestamp_seconds{instance="a",policy="weekly"}', values: -700000x20}
      - {series: 'tamp_last_success_timestamp_seconds{instance="n",file="geth.prom"}', values: -700000x20}
      - {series: 'tamp_last_success_timestamp_seconds{instance="m",file="geth.prom"}', values: -600000x20}
    alert_rule_test:
      - alertname: TampOperationFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The last operation failed. `tamp list` shows it."}
      - alertname: TampRunFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", file: geth.prom}
            exp_annotations: {summary: The last run that wrote geth.prom on n failed.}
      - alertname: TampPolicyMissedRun
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, policy: weekly}
            exp_annotations: {summary: "Policy weekly missed a run. `tamp policy list` says why."}
      - alertname: TampNoRecentSuccess
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, policy: weekly}
            exp_annotations: {summary: No compaction of weekly has succeeded for eight days.}
          - exp_labels: {severity: warning, instance: "n", file: geth.prom}
            exp_annotations: {summary: No compaction of geth.prom has succeeded for eight days.}

  - name: space that is not given back
    interval: 5m
    input_series:
      - {series: 'tamp_store_bytes{instance="a"}', values: 3221225472x300}
      - {series: 'tamp_reclaimable_bytes{instance="a"}', values: 2147483648x300}
      - {series: 'tamp_pinned_bytes{instance="b"}', values: 2147483648x300}
    alert_rule_test:
      - alertname: TampMuchGarbage
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: 2GiB could be freed on a.}
      - alertname: TampSpacePinned
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: info, instance: b}
            exp_annotations: {summary: Readers held 2GiB on b when a compaction ended.}
