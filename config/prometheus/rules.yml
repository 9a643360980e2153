# Alert rules for Weir. Add this file to `rule_files`, or its `groups` to a PrometheusRule.
# `promtool test rules rules.test.yml` tests it, and docs/metrics.md describes the metrics.
#
# Hosts with the same `job` and `namespace` count as one fleet.
#
# `increase` misses what a counter had counted before its first scrape, and messages expire just as a host starts.
# So the rules on rare events also fire for a count above 0 that was not there before.
groups:
  - name: weir-backlog
    rules:
      - alert: WeirSlaAtRisk
        expr: max by (namespace, job, pipeline) (weir_oldest_age_seconds / weir_sla_seconds) >= 0.5 < 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has used {{ $value | humanizePercentage }} of its SLA"
          description: "`weir doctor {{ $labels.pipeline }}` says why, and what to do."

      - alert: WeirSlaMissed
        expr: max by (namespace, job, pipeline) (weir_oldest_age_seconds / weir_sla_seconds) >= 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The oldest message of {{ $labels.pipeline }} is past the SLA"
          description: "`weir doctor {{ $labels.pipeline }}` says why, and what to do."

      - alert: WeirRetentionAtRisk
        expr: |
          max by (namespace, job, pipeline) (weir_oldest_age_seconds / weir_retention_seconds) >= 0.5
            or max by (namespace, job, pipeline) (weir_retention_used_ratio) >= 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Unfinished messages of {{ $labels.pipeline }} have used {{ $value | humanizePercentage }} of their retention"
          description: "The broker deletes them when it is over. Raise the topic's retention now, then clear the backlog."

      - alert: WeirMessagesExpired
        expr: |
          count by (namespace, job, pipeline) (
            increase(weir_expired_messages_total[15m]) > 0
            or max_over_time(weir_expired_messages_total[15m]) > 0
              unless max_over_time(weir_expired_messages_total[15m])
                == last_over_time(weir_expired_messages_total[1h] offset 15m)
          )
        labels: { severity: critical }
        annotations:
          summary: "Retention deleted messages before {{ $labels.pipeline }} consumed them"
          description: "`weir journal {{ $labels.pipeline }}` names the offsets."

      - alert: WeirUnderPressure
        expr: max by (namespace, job, pipeline) (weir_level) >= 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} is at level orange or red"
          description: "`weir doctor {{ $labels.pipeline }}` says why, and what to do."

      - alert: WeirBacklogNeverClears
        expr: max by (namespace, job, pipeline) (weir_producer_hold_rate)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of {{ $labels.pipeline }} does not clear at these rates"
          description: "Add capacity, or hold producers to {{ $value | humanize }} messages a second."

  - name: weir-failures
    rules:
      - alert: WeirBreakerOpen
        expr: max by (namespace, job, pipeline) (weir_host_breaker_open) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Every call of {{ $labels.pipeline }} fails"
          description: "Only probes run, and messages wait in the broker. `weir journal {{ $labels.pipeline }}` has the failure."

      - alert: WeirWorkNotDone
        expr: |
          max by (namespace, job, pipeline, cause) (
            weir_finding{cause=~"downstream_down|rejecting|unreadable_messages|broker_unreachable|open_transaction"}
          ) unless on (namespace, job, pipeline) weir_host_breaker_open == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} does not do its work: {{ $labels.cause }}"
          description: "`weir doctor {{ $labels.pipeline }}` shows the evidence, and says what to do."

      - alert: WeirShedding
        expr: max by (namespace, job, pipeline) (weir_finding{cause="shedding"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} drops, defers or degrades messages"
          description: "`weir status` names the policy, and `weir journal {{ $labels.pipeline }}` lists the drops."

      - alert: WeirDeadLetters
        expr: |
          count by (namespace, job, pipeline) (
            increase(weir_finished_messages_total{result="dead_letter"}[15m]) > 0
            or max_over_time(weir_finished_messages_total{result="dead_letter"}[15m]) > 0
              unless max_over_time(weir_finished_messages_total{result="dead_letter"}[15m])
                == last_over_time(weir_finished_messages_total{result="dead_letter"}[1h] offset 15m)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has new dead letters"
          description: "See `weir dlq list {{ $labels.pipeline }}`."

      - alert: WeirMessageStuck
        expr: |
          max by (namespace, job, pipeline) (weir_host_stuck_seconds unless weir_host_breaker_open == 1) > 600
        labels: { severity: warning }
        annotations:
          summary: "One message has held up its key in {{ $labels.pipeline }} for ten minutes"
          description: "`weir status` names it, and `weir skip` gives it up."

      - alert: WeirPluginFaults
        expr: |
          sum by (namespace, job, pipeline) (rate(weir_outcomes_total{outcome="fault"}[5m]))
            / sum by (namespace, job, pipeline) (rate(weir_outcomes_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tries of {{ $labels.pipeline }} trap, time out or run out of memory"
          description: "If a swap came before it, `weir rollback {{ $labels.pipeline }}`."

      - alert: WeirPaused
        expr: max by (namespace, job, pipeline) (weir_host_paused) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has been paused for half an hour"
          description: "`weir journal {{ $labels.pipeline }}` says by whom, and why."

      - alert: WeirCommitsFail
        expr: max by (namespace, job, pipeline) (weir_host_failed_commits) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The broker does not take the commits of {{ $labels.pipeline }}"
          description: "A restart would repeat all work since the last one. `weir status` has the cause."

      - alert: WeirRebalanceChurn
        expr: max by (namespace, job, pipeline) (increase(weir_rebalances_total[10m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The partitions of {{ $labels.pipeline }} keep changing hands"
          description: "Look for a host that restarts, or that loses the broker."

  - name: weir-hosts
    rules:
      # After an hour, a host or pipeline that stays away is taken to be retired.
      - alert: WeirHostDown
        expr: up == 0 and on (job, instance) present_over_time(weir_host_info[1h])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "If it is gone, the other hosts of its groups take its partitions."

      - alert: WeirPipelineGone
        expr: |
          max by (namespace, job, pipeline) (present_over_time(weir_host_partitions[1h]))
            unless max by (namespace, job, pipeline) (weir_host_partitions) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No host consumes for {{ $labels.pipeline }}"
          description: "Its lag is not reported either. `weir doctor {{ $labels.pipeline }}` can ask the broker."

      - alert: WeirDriverWedged
        expr: weir_host_driver_silence_seconds > 15
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The driver of {{ $labels.pipeline }} on {{ $labels.instance }} has stopped turning"
          description: "Restart the host. A liveness probe on /healthz would have done so."

      - alert: WeirStoreDown
        expr: weir_host_store_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store"
          description: "Pipelines with an idempotency log wait, and the group's gauges cover this host alone."

      - alert: WeirAlertsUndelivered
        expr: |
          count by (namespace, job) (
            increase(weir_alerts_total{result!="sent"}[30m]) > 0
            or max_over_time(weir_alerts_total{result!="sent"}[30m]) > 0
              unless max_over_time(weir_alerts_total{result!="sent"}[30m])
                == last_over_time(weir_alerts_total{result!="sent"}[1h] offset 30m)
          )
        labels: { severity: warning }
        annotations:
          summary: "Weir's own alerts do not reach their webhook"
          description: "The hosts' logs have the cause, and the alerts."

      - alert: WeirSamplesRefused
        expr: |
          count by (namespace, job, pipeline, reason) (
            increase(weir_refused_samples_total[15m]) > 0
            or max_over_time(weir_refused_samples_total[15m]) > 0
              unless max_over_time(weir_refused_samples_total[15m])
                == last_over_time(weir_refused_samples_total[1h] offset 15m)
          )
        labels: { severity: info }
        annotations:
          summary: "A plugin of {{ $labels.pipeline }} records samples that are dropped ({{ $labels.reason }})"
          description: "The host's log names the first such metric, and the rule that it breaks."
