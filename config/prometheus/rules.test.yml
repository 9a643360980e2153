# promtool test rules rules.test.yml
#
# Most checks list all that fires, so they also show that nothing else does. Samples are a minute apart.
rule_files: [rules.yml]

tests:
  - name: a backlog that ages is one alert for the fleet, and each gives way to the next
    interval: 1m
    input_series:
      - { series: 'weir_oldest_age_seconds{pipeline="orders",instance="a"}', values: 0+60x40 }
      - { series: 'weir_oldest_age_seconds{pipeline="orders",instance="b"}', values: 0+60x40 }
      - { series: 'weir_sla_seconds{pipeline="orders",instance="a"}', values: 600x40 }
      - { series: 'weir_sla_seconds{pipeline="orders",instance="b"}', values: 600x40 }
      - { series: 'weir_retention_seconds{pipeline="orders",instance="a"}', values: 3600x40 }
      - { series: 'weir_level{pipeline="orders",instance="a"}', values: 1x4 2x4 3x30 }
      - { series: 'weir_producer_hold_rate{pipeline="orders",instance="a"}', values: 80x40 }
      - { series: 'weir_expired_messages_total{pipeline="orders",instance="a"}', values: 0x34 500x5 }
    alert_rule_test:
      - eval_time: 6m
        alertname: WeirSlaAtRisk
        exp_alerts:
          - exp_labels: { pipeline: orders, severity: warning }
            exp_annotations:
              summary: orders has used 60% of its SLA
              description: "`weir doctor orders` says why, and what to do."
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="WeirSlaMissed"}', value: 1 }
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - { labels: '{alertname="WeirSlaMissed"}', value: 1 }
          - { labels: '{alertname="WeirUnderPressure"}', value: 1 }
          - { labels: '{alertname="WeirBacklogNeverClears"}', value: 1 }
          - { labels: '{alertname="WeirRetentionAtRisk"}', value: 1 }
          - { labels: '{alertname="WeirMessagesExpired"}', value: 1 }

  - name: a pipeline that rejects or sheds alerts without a backlog, and an open breaker alerts once
    interval: 1m
    input_series:
      - { series: 'weir_finding{pipeline="orders",instance="a",cause="rejecting"}', values: 1x10 }
      - { series: 'weir_finding{pipeline="clicks",instance="a",cause="shedding"}', values: 1x10 }
      - { series: 'weir_finding{pipeline="audit",instance="a",cause="downstream_down"}', values: 1x10 }
      - { series: 'weir_host_breaker_open{pipeline="audit",instance="a"}', values: 1x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="WeirWorkNotDone"}', value: 1 }
          - { labels: '{alertname="WeirShedding"}', value: 1 }
          - { labels: '{alertname="WeirBreakerOpen"}', value: 1 }

  - name: a short outage is quiet, and a long one is no stuck message
    interval: 1m
    input_series:
      - { series: 'weir_host_breaker_open{pipeline="orders",instance="a"}', values: 0 1 1 0 1x15 0x5 }
      - { series: 'weir_host_stuck_seconds{pipeline="orders",instance="a"}', values: 0x3 0+60x21 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="WeirBreakerOpen"}', value: 1 }
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - { labels: '{alertname="WeirMessageStuck"}', value: 1 }

  - name: old dead letters and a restart are quiet, and a new one is not
    interval: 1m
    input_series:
      - { series: 'weir_finished_messages_total{pipeline="orders",result="dead_letter"}', values: 7x24 0x4 1x30 }
      - { series: 'weir_finished_messages_total{pipeline="orders",result="done"}', values: 0+100x40 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
      - { expr: *firing, eval_time: 29m, exp_samples: [] }
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="WeirDeadLetters"}', value: 1 }
      - { expr: *firing, eval_time: 50m, exp_samples: [] }

  - name: a counter that is born at 500 fires, on a new host, on one that was long away, and on one that is scraped once
    interval: 1m
    input_series:
      - { series: 'weir_expired_messages_total{pipeline="new"}', values: _x30 500x60 }
      - { series: 'weir_expired_messages_total{pipeline="back"}', values: 0x4 stale _x24 500x60 }
      - { series: 'weir_expired_messages_total{pipeline="once"}', values: _x30 500 stale }
      - { series: 'weir_expired_messages_total{pipeline="calm"}', values: _x30 0x60 }
      - { series: 'weir_finished_messages_total{pipeline="new",result="dead_letter"}', values: _x30 500x60 }
      - { series: 'weir_alerts_total{result="failed"}', values: _x30 500x60 }
      - { series: 'weir_refused_samples_total{pipeline="new",reason="name"}', values: _x30 500x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 29m, exp_samples: [] }
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="WeirMessagesExpired"}', value: 3 }
          - { labels: '{alertname="WeirDeadLetters"}', value: 1 }
          - { labels: '{alertname="WeirAlertsUndelivered"}', value: 1 }
          - { labels: '{alertname="WeirSamplesRefused"}', value: 1 }
      - { expr: *firing, eval_time: 65m, exp_samples: [] }

  - name: a scrape that fails does not make old dead letters new
    interval: 1m
    input_series:
      - { series: 'weir_finished_messages_total{pipeline="orders",result="dead_letter"}', values: 7x19 stale _x8 7x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }
      - { expr: *firing, eval_time: 40m, exp_samples: [] }

  - name: faults count by their share
    interval: 1m
    input_series:
      - { series: 'weir_outcomes_total{pipeline="orders",outcome="done"}', values: 0+1000x30 }
      - { series: 'weir_outcomes_total{pipeline="orders",outcome="fault"}', values: 0+10x14 340+200x15 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="WeirPluginFaults"}', value: 1 }

  - name: the troubles of a host fire once they have lasted
    interval: 1m
    input_series:
      - { series: 'weir_host_paused{pipeline="orders"}', values: 1x31 }
      - { series: 'weir_host_failed_commits{pipeline="orders"}', values: 0+5x31 }
      - { series: 'weir_rebalances_total{pipeline="orders"}', values: 0+2x31 }
      - { series: 'weir_host_driver_silence_seconds{pipeline="orders"}', values: 0+60x31 }
      - { series: 'weir_host_store_up', values: 0x31 }
      - { series: 'weir_alerts_total{result="sent"}', values: 0+1x31 }
      - { series: 'weir_alerts_total{result="failed"}', values: 0x9 1x21 }
      - { series: 'weir_refused_samples_total{pipeline="orders",reason="limit"}', values: 0x9 1+1x21 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m, exp_samples: [] }
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="WeirPaused"}', value: 1 }
          - { labels: '{alertname="WeirCommitsFail"}', value: 1 }
          - { labels: '{alertname="WeirRebalanceChurn"}', value: 1 }
          - { labels: '{alertname="WeirDriverWedged"}', value: 1 }
          - { labels: '{alertname="WeirStoreDown"}', value: 1 }
          - { labels: '{alertname="WeirAlertsUndelivered"}', value: 1 }
          - { labels: '{alertname="WeirSamplesRefused"}', value: 1 }

  - name: one host that goes is a warning, and the last one is critical
    interval: 1m
    input_series:
      - { series: 'up{job="weir",instance="a"}', values: 1x4 0x30 }
      - { series: 'up{job="other",instance="c"}', values: 0x35 }
      - { series: 'weir_host_info{job="weir",instance="a"}', values: 1x4 stale }
      - { series: 'weir_host_partitions{job="weir",instance="a",pipeline="orders"}', values: 2x4 stale }
      - { series: 'weir_host_partitions{job="weir",instance="b",pipeline="orders"}', values: 2x4 4x14 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="WeirHostDown"}', value: 1 }
      - expr: *firing
        eval_time: 26m
        exp_samples:
          - { labels: '{alertname="WeirHostDown"}', value: 1 }
          - { labels: '{alertname="WeirPipelineGone"}', value: 1 }
