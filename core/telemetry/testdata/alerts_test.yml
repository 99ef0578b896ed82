rule_files: [../alerts.yml]
tests:
  - name: a frozen name fires, and a busy one does not
    interval: 1m
    input_series:
      - series: 'qlock_wait_stalled_seconds{job="app", qlock_place="sequence"}'
        values: 0+60x30
      - series: 'qlock_wait_stalled_seconds{job="app", qlock_place="line"}'
        values: 2x30
      - series: 'qlock_wait_oldest_seconds{job="app", qlock_place="line"}'
        values: 3600x30
    alert_rule_test:
      - {eval_time: 14m, alertname: QlockNameFrozen, exp_alerts: []}
      - eval_time: 20m
        alertname: QlockNameFrozen
        exp_alerts:
          - exp_labels: {job: app, qlock_place: sequence, severity: warning}
            exp_annotations:
              summary: A name with waiters has not moved for 20m 0s.
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#a-frozen-name

  - name: a halt that two processes report fires once
    interval: 1m
    input_series:
      - series: 'qlock_halted{job="app", instance="a"}'
        values: 0 2 2 0
      - series: 'qlock_halted{job="app", instance="b"}'
        values: 0 2 2 0
    alert_rule_test:
      - eval_time: 2m
        alertname: QlockNameHalted
        exp_alerts:
          - exp_labels: {job: app, severity: critical}
            exp_annotations:
              summary: Failed jobs have halted 2 name(s).
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#a-halt
      - {eval_time: 3m, alertname: QlockNameHalted, exp_alerts: []}

  - name: the first lost lease fires, and so does a later one
    interval: 1m
    input_series:
      - series: 'qlock_events_total{job="app", qlock_event="lost"}'
        values: _x5 1x20 2x20
      - series: 'qlock_events_total{job="app", qlock_event="released"}'
        values: 0+9x50
    alert_rule_test:
      - {eval_time: 4m, alertname: QlockLeasesLost, exp_alerts: []}
      - eval_time: 6m
        alertname: QlockLeasesLost
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: Holders have lost their locks in the last ten minutes.
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#lost-leases
      - {eval_time: 20m, alertname: QlockLeasesLost, exp_alerts: []}
      - eval_time: 28m
        alertname: QlockLeasesLost
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: Holders have lost their locks in the last ten minutes.
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#lost-leases

  - name: the first failed wake fires, and so does a later one
    interval: 1m
    input_series:
      - series: 'qlock_wake_failures_total{job="app", qlock_job_queue="default"}'
        values: _x5 1x20 2x20
    alert_rule_test:
      - eval_time: 6m
        alertname: QlockWakesFailing
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: Waiting jobs could not be woken in the last ten minutes.
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#failing-wakes
      - {eval_time: 20m, alertname: QlockWakesFailing, exp_alerts: []}
      - eval_time: 28m
        alertname: QlockWakesFailing
        exp_alerts:
          - exp_labels: {job: app, severity: warning}
            exp_annotations:
              summary: Waiting jobs could not be woken in the last ten minutes.
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#failing-wakes

  - name: an outage fires once it has lasted a minute
    interval: 1m
    input_series:
      - series: 'qlock_breaker_open{job="app", qlock_node="redis:6379"}'
        values: 0 1 0 1 1 1
    alert_rule_test:
      - {eval_time: 1m, alertname: QlockStoreUnavailable, exp_alerts: []}
      - eval_time: 4m
        alertname: QlockStoreUnavailable
        exp_alerts:
          - exp_labels: {job: app, qlock_node: "redis:6379", severity: critical}
            exp_annotations:
              summary: The locks' store redis:6379 does not answer.
              runbook_url: https://github.com/queuedlock/qlock/blob/main/docs/operations.md#an-unavailable-store

  - name: a failed scrape is no new series
    interval: 1m
    input_series:
      - series: 'qlock_events_total{job="app", qlock_event="lost"}'
        values: 1x59 stale 1x20
      - series: 'qlock_wake_failures_total{job="app"}'
        values: 1x59 stale 1x20
    alert_rule_test:
      - {eval_time: 70m, alertname: QlockLeasesLost, exp_alerts: []}
      - {eval_time: 70m, alertname: QlockWakesFailing, exp_alerts: []}
