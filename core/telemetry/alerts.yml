# Alert rules for the metrics of this package. The first two need a process that calls
# ObserveParked and ObserveOrdered.
#
# A counter has no series until its first event, and increase() cannot see that one. So each rule on
# a counter also looks for a series that is new.
groups:
  - name: qlock
    rules:
      - alert: QlockNameFrozen
        # Raise this above the time that your longest job takes.
        expr: max by (job, qlock_group, qlock_place) (qlock_wait_stalled_seconds) > 15 * 60
        labels:
          severity: warning
        annotations:
          summary: A name{{ with $labels.qlock_group }} of the group {{ . }}{{ end }} with waiters has not moved for {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#a-frozen-name

      - alert: QlockNameHalted
        expr: max by (job, qlock_group) (qlock_halted) > 0
        labels:
          severity: critical
        annotations:
          summary: Failed jobs have halted {{ $value }} name(s).
          runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#a-halt

      - alert: QlockLeasesLost
        expr: |
          sum by (job, qlock_group) (increase(qlock_events_total{qlock_event="lost"}[10m])) > 0
          or sum by (job, qlock_group) (
            qlock_events_total{qlock_event="lost"}
            unless last_over_time(qlock_events_total{qlock_event="lost"}[1d] offset 10m)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: Holders have lost their locks in the last ten minutes.
          runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#lost-leases

      - alert: QlockWakesFailing
        expr: |
          sum by (job, qlock_group) (increase(qlock_wake_failures_total[10m])) > 0
          or sum by (job, qlock_group) (
            qlock_wake_failures_total
            unless last_over_time(qlock_wake_failures_total[1d] offset 10m)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: Waiting jobs could not be woken in the last ten minutes.
          runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#failing-wakes

      - alert: QlockStoreUnavailable
        expr: max by (job, qlock_node) (qlock_breaker_open) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The locks' store {{ $labels.qlock_node }} does not answer.
          runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#an-unavailable-store
