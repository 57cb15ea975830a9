# Alert rules for `loopscope daemon`. They expect a scrape at least every 30 s, by a job named loopscope.
groups:
  - name: event-loops
    rules:
      - alert: EventLoopFrozen
        expr: max by (instance, service) (loopscope_stall_in_progress_seconds{startup="false"}) > 5
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} has been blocked for {{ $value | humanizeDuration }}."

      - alert: EventLoopStalling
        expr: >-
          sum by (instance, service, cause) (rate(loopscope_stall_seconds_total[5m]))
          / on (instance, service) group_left () (sum by (instance, service) (loopscope_processes) > 0)
          > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} spends {{ $value | humanizePercentage }} of its time in stalls ({{ $labels.cause }})."

      - alert: EventLoopSaturated
        expr: >-
          sum by (instance, service) (rate(loopscope_busy_seconds_total{loop="main"}[5m]))
          / sum by (instance, service) (rate(loopscope_busy_seconds_total{loop="main"}[5m]) + rate(loopscope_poll_wait_seconds_total{loop="main"}[5m]))
          > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time."

      - alert: EventLoopLagging
        expr: >-
          histogram_quantile(0.99, sum by (instance, service, le) (rate(loopscope_lag_seconds_bucket{loop="main"}[5m])))
          > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One event in 100 waits over 250 ms for {{ $labels.service }} on {{ $labels.instance }}."

      - alert: RequestsUnanswered
        expr: sum by (instance, service) (loopscope_waiting_requests{stuck="true"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} has time, and leaves {{ $value }} requests unanswered."

      - alert: HeapNearLimit
        expr: max by (instance, service) (loopscope_heap_live_max_ratio) >= 0.75
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A heap of {{ $labels.service }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its limit after a major collection."

      - alert: ProcessOutOfMemory
        expr: sum by (instance, service, reason) (increase(loopscope_out_of_memory_exits_total[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A process of {{ $labels.service }} on {{ $labels.instance }} has died for lack of memory ({{ $labels.reason }})."

  - name: loopscope
    rules:
      - alert: LoopscopeDown
        expr: up{job="loopscope"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer."

      - alert: LoopscopeLeavesProcessesUntraced
        expr: loopscope_untraced_processes > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} selected processes on {{ $labels.instance }} are past a limit; see the daemon's log."

      - alert: LoopscopeLosesData
        expr: rate(loopscope_lost_total[5m]) > 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "The daemon on {{ $labels.instance }} keeps losing {{ $labels.what }}."

      - alert: LoopscopeConfigRejected
        expr: loopscope_config_valid == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The daemon on {{ $labels.instance }} runs on its old settings, and would not start with the new."

      - alert: LoopscopeCannotRecord
        expr: increase(loopscope_recorder_errors_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The flight recorder on {{ $labels.instance }} cannot write."
