# Alerts for tamp. Add this file to rule_files, and scrape the services in a job named tamp.
# The planner's series are taken without their instance, so that a failover starts no new alert.
groups:
  - name: tamp
    rules:
      - alert: TampServiceDown
        expr: up{job="tamp"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TampNoLeader
        expr: count by (job) (up{job="tamp"}) unless on (job) tamp_operation_buckets
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No planner leads, so nothing is compacted. Run `tamp status`.

      - alert: TampExecutorDown
        expr: max without (instance) (tamp_executor_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Executor {{ $labels.executor }} is down. Start it, or `tamp forget` it."

      - alert: TampOperationFailed
        expr: max without (instance) (tamp_last_operation_failed{file=""}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last operation failed. `tamp list` shows it.

      - alert: TampRunFailed
        expr: tamp_last_operation_failed{file!=""} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last run that wrote {{ $labels.file }} on {{ $labels.instance }} failed."

      # Eight days suit a weekly schedule.
      - alert: TampNoRecentSuccess
        expr: >-
          time() - (max without (instance) (tamp_last_success_timestamp_seconds{file=""})
          or tamp_last_success_timestamp_seconds{file!=""}) > 8 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No compaction{{ with or $labels.policy $labels.file }} of {{ . }}{{ end }} has succeeded for eight days."

      - alert: TampPolicyMissedRun
        expr: >-
          max without (instance) (tamp_policy_missed_runs)
          > min without (instance) (min_over_time(tamp_policy_missed_runs[6h]))
        labels: {severity: warning}
        annotations:
          summary: "Policy {{ $labels.policy }} missed a run. `tamp policy list` says why."

      - alert: TampMuchGarbage
        expr: tamp_reclaimable_bytes > 2^30 and tamp_reclaimable_bytes > tamp_store_bytes / 2
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanize1024 }}B could be freed on {{ $labels.instance }}."

      - alert: TampSpacePinned
        expr: tamp_pinned_bytes > 2^30
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Readers held {{ $value | humanize1024 }}B on {{ $labels.instance }} when a compaction ended."
