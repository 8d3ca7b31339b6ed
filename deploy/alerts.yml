# Prometheus rules over warmer's metrics, from Flower or `--metrics-port`. Add this file to `rule_files`.
# `max by` folds several processes of one fleet into one alert.
groups:
  - name: warmer
    rules:
      - alert: WarmerNotScraped
        expr: absent(warmer_redis_up)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nothing reports on warmer, so no other alert can fire.

      - alert: WarmerRedisUnreachable
        expr: max by (fleet) (warmer_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }}: Redis is unreachable."

      - alert: WarmerStopped
        expr: max by (fleet, role) (warmer_processes{role=~"beat|worker"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }}: no {{ $labels.role }} is alive."

      - alert: WarmerNamespaceShared
        expr: max by (fleet) (warmer_problem{kind="namespace_shared"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: two apps share this Redis, and neither names a namespace."

      - alert: WarmerOverdue
        expr: max by (fleet, name) (warmer_problem{kind=~"overdue|backlog|cold"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: cache {{ $labels.name }} has overdue work."

      - alert: WarmerOriginFailing
        expr: max by (fleet, name) (warmer_problem{kind="origin_failing"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }}: origin {{ $labels.name }} is failing."

      - alert: WarmerKeysFailing
        expr: max by (fleet, name) (warmer_problem{kind=~"cache_failing|keys_failing|unresolved"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: keys of cache {{ $labels.name }} cannot be resolved or loaded."

      - alert: WarmerFeedDown
        expr: max by (fleet, name) (warmer_problem{kind=~"feed_broken|feed_behind"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }}: the feed of {{ $labels.name }} is broken or behind."

      - alert: WarmerFeedGaps
        expr: max by (fleet, origin) (increase(warmer_feed_gaps_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: the feed of {{ $labels.origin }} keeps having gaps, and each reloads whole caches."

      - alert: WarmerChangesMissed
        expr: max by (fleet, cache) (increase(warmer_cache_missed_changes_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: values of {{ $labels.cache }} changed, and its feed did not say so."

      - alert: WarmerEventLate
        expr: max by (fleet, name) (warmer_problem{kind=~"event_missed|event_not_ready"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }}: event {{ $labels.name }} was missed, or started unready."

      - alert: WarmerEventCannotMakeIt
        expr: max by (fleet, name) (warmer_problem{kind="event_at_risk"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: the budget cannot load the keys of event {{ $labels.name }} by its start."

      - alert: WarmerEventQueryFailing
        expr: max by (fleet, name) (warmer_problem{kind="event_query_failing"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: event {{ $labels.name }} cannot notice changes."

      - alert: WarmerEventRowRefused
        expr: max by (fleet, name) (warmer_problem{kind="event_row_refused"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: a row of event {{ $labels.name }} will not be warmed."

      - alert: WarmerEventAtRisk
        expr: |
          max by (fleet, event) (warmer_event_phase{phase="warming"}) == 1
          and max by (fleet, event) (warmer_event_start_timestamp_seconds) - time() < 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: event {{ $labels.event }} is about to start and is still warming."

      - alert: WarmerNearBudget
        expr: max by (fleet, origin) (avg_over_time(warmer_origin_calls_per_second[10m]) / warmer_origin_rate_limit) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: origin {{ $labels.origin }} has little budget left for misses."

      - alert: WarmerReadsFailing
        expr: |
          max by (fleet, cache) (
            sum without (source) (rate(warmer_cache_reads_total{source=~"default|unavailable"}[5m]))
            / sum without (source) (rate(warmer_cache_reads_total[5m]))
          ) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }}: over 1% of the reads of {{ $labels.cache }} get a default or an error."

      - alert: WarmerLeftPaused
        expr: max by (fleet, cache) (warmer_cache_paused) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }}: cache {{ $labels.cache }} has been paused for six hours."
