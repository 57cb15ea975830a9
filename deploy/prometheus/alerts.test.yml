# promtool test rules alerts.test.yml
# Each alert is checked at a time when it must be quiet, and at one when it must fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a long stall fires at once, but not at start-up
    interval: 1m
    input_series:
      - series: loopscope_stall_in_progress_seconds{instance="a", service="api", startup="false"}
        values: 0 3 12
      - series: loopscope_stall_in_progress_seconds{instance="a", service="slow-start", startup="true"}
        values: 30 90 150
    alert_rule_test:
      - alertname: EventLoopFrozen
        eval_time: 1m
      - alertname: EventLoopFrozen
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, service: api }
            exp_annotations:
              summary: api on a has been blocked for 12s.

  - name: stuck requests fire, and ones that may be long polls do not
    interval: 1m
    input_series:
      - series: loopscope_waiting_requests{instance="a", service="api", stuck="true"}
        values: 0 150 150
      - series: loopscope_waiting_requests{instance="a", service="chat", stuck="false"}
        values: 900 900 900
    alert_rule_test:
      - alertname: RequestsUnanswered
        eval_time: 1m
      - alertname: RequestsUnanswered
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, service: api }
            exp_annotations:
              summary: api on a has time, and leaves 150 requests unanswered.

  - name: a heap that fills fires, and then so does the death
    interval: 1m
    input_series:
      - series: loopscope_heap_live_max_ratio{instance="a", service="api"}
        values: 0.5 0.7 0.8 0.9 0.1
      - series: loopscope_out_of_memory_exits_total{instance="a", service="api", reason="heap_limit"}
        values: 0 0 0 0 1
    alert_rule_test:
      - alertname: HeapNearLimit
        eval_time: 2m
      - alertname: HeapNearLimit
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, service: api }
            exp_annotations:
              summary: A heap of api on a is at 90% of its limit after a major collection.
      - alertname: ProcessOutOfMemory
        eval_time: 3m
      - alertname: ProcessOutOfMemory
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, service: api, reason: heap_limit }
            exp_annotations:
              summary: A process of api on a has died for lack of memory (heap_limit).

  - name: stall time counts per process
    interval: 1m
    input_series:
      - series: loopscope_stall_seconds_total{instance="a", service="api", cause="gc"}
        values: 0+12x20
      - series: loopscope_processes{instance="a", service="api"}
        values: 2+0x20
      - series: loopscope_stall_seconds_total{instance="a", service="wide", cause="gc"}
        values: 0+12x20
      - series: loopscope_processes{instance="a", service="wide"}
        values: 16+0x20
      - series: loopscope_stall_seconds_total{instance="a", service="gone", cause="gc"}
        values: 0+12x20
      - series: loopscope_processes{instance="a", service="gone"}
        values: 0+0x20
    alert_rule_test:
      - alertname: EventLoopStalling
        eval_time: 9m
      - alertname: EventLoopStalling
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, service: api, cause: gc }
            exp_annotations:
              summary: api on a spends 10% of its time in stalls (gc).

  - name: a saturated main loop fires, and a busy worker does not
    interval: 1m
    input_series:
      - series: loopscope_busy_seconds_total{instance="a", service="api", loop="main"}
        values: 0+57x20
      - series: loopscope_poll_wait_seconds_total{instance="a", service="api", loop="main"}
        values: 0+3x20
      - series: loopscope_busy_seconds_total{instance="a", service="batch", loop="main"}
        values: 0+50x20
      - series: loopscope_poll_wait_seconds_total{instance="a", service="batch", loop="main"}
        values: 0+10x20
      - series: loopscope_busy_seconds_total{instance="a", service="batch", loop="other"}
        values: 0+600x20
      - series: loopscope_poll_wait_seconds_total{instance="a", service="batch", loop="other"}
        values: 0+0x20
    alert_rule_test:
      - alertname: EventLoopSaturated
        eval_time: 9m
      - alertname: EventLoopSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, service: api }
            exp_annotations:
              summary: api on a is busy 95% of the time.

  - name: lag fires on the 99th percentile
    interval: 1m
    input_series:
      - series: loopscope_lag_seconds_bucket{instance="a", service="api", loop="main", le="0.25"}
        values: 0+950x20
      - series: loopscope_lag_seconds_bucket{instance="a", service="api", loop="main", le="1"}
        values: 0+1000x20
      - series: loopscope_lag_seconds_bucket{instance="a", service="api", loop="main", le="+Inf"}
        values: 0+1000x20
      - series: loopscope_lag_seconds_bucket{instance="a", service="calm", loop="main", le="0.25"}
        values: 0+995x20
      - series: loopscope_lag_seconds_bucket{instance="a", service="calm", loop="main", le="1"}
        values: 0+1000x20
      - series: loopscope_lag_seconds_bucket{instance="a", service="calm", loop="main", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - alertname: EventLoopLagging
        eval_time: 9m
      - alertname: EventLoopLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, service: api }
            exp_annotations:
              summary: One event in 100 waits over 250 ms for api on a.

  - name: a daemon that is down fires, and another job does not
    interval: 1m
    input_series:
      - series: up{instance="a", job="loopscope"}
        values: 1 0+0x10
      - series: up{instance="a", job="other"}
        values: 0+0x11
    alert_rule_test:
      - alertname: LoopscopeDown
        eval_time: 4m
      - alertname: LoopscopeDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, job: loopscope }
            exp_annotations:
              summary: The daemon on a does not answer.

  - name: processes left untraced fire
    interval: 1m
    input_series:
      - series: loopscope_untraced_processes{instance="a"}
        values: 0+0x10 3+0x15
    alert_rule_test:
      - alertname: LoopscopeLeavesProcessesUntraced
        eval_time: 15m
      - alertname: LoopscopeLeavesProcessesUntraced
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: 3 selected processes on a are past a limit; see the daemon's log.

  - name: steady loss fires, and one loss does not
    interval: 1m
    input_series:
      - series: loopscope_lost_total{instance="a", what="events"}
        values: 0+5x20
      - series: loopscope_lost_total{instance="a", what="samples"}
        values: 0 9+0x19
    alert_rule_test:
      - alertname: LoopscopeLosesData
        eval_time: 4m
      - alertname: LoopscopeLosesData
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: info, instance: a, what: events }
            exp_annotations:
              summary: The daemon on a keeps losing events.

  - name: a rejected file fires
    interval: 1m
    input_series:
      - series: loopscope_config_valid{instance="a"}
        values: 1+0x10 0+0x10
    alert_rule_test:
      - alertname: LoopscopeConfigRejected
        eval_time: 10m
      - alertname: LoopscopeConfigRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The daemon on a runs on its old settings, and would not start with the new.

  - name: only a new recorder error fires
    interval: 1m
    input_series:
      - series: loopscope_recorder_errors_total{instance="a"}
        values: 4+0x10 5
    alert_rule_test:
      - alertname: LoopscopeCannotRecord
        eval_time: 10m
      - alertname: LoopscopeCannotRecord
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The flight recorder on a cannot write.
