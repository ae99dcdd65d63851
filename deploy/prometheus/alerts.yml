# For workers that are scraped as the job `callgate-worker`. docs/operations.md describes the metrics.
groups:
  - name: callgate
    rules:
      - alert: CallgateNoGate
        expr: absent(callgate_serving{role="gate"})
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No worker is deciding, so no tool runs. Read the workers' logs, and run `callgate doctor`.
      - alert: CallgatePartitionNotServed
        expr: max by (role, partition) (callgate_serving) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Partition {{ $labels.partition }} has no working {{ $labels.role }}. Check its clock, and Kafka."
      - alert: CallgateWorkerDown
        expr: up{job="callgate-worker"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is down. If it exited with 1, the ledger is damaged."
      - alert: CallgateGateBehind
        expr: max by (partition) (callgate_lag_records{role="gate"}) > 10000
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "Events queue on partition {{ $labels.partition }}, and go stale after 30 s. Look for a flood."
      - alert: CallgateFollowerBehind
        expr: max by (role, partition) (callgate_lag_records{role!="gate"}) > 5000
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The {{ $labels.role }} is behind on partition {{ $labels.partition }}. Give it more workers."
      - alert: CallgateSlowDecisions
        expr: histogram_quantile(0.99, sum by (le) (rate(callgate_decision_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: One verdict in a hundred takes over a second. Check the brokers' disks and the gates' CPU.
      - alert: CallgateMostlyRefusing
        expr: sum(rate(callgate_verdicts_total{decision="BLOCK"}[5m])) / sum(rate(callgate_verdicts_total[5m])) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Most events are refused. `callgate tail ledger` shows why.
      - alert: CallgateUnknownOutcomes
        expr: sum(max by (partition) (callgate_unknown_outcomes)) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} calls may have run. Check their targets, then `callgate resolve` each."
      - alert: CallgateApprovalsPilingUp
        expr: sum(max by (partition) (callgate_pending_approvals)) > 50
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} calls wait for an approver. `callgate approvals` lists them."
