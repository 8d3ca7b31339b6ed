# For `promtool test rules`. Each alert fires for its cause, and not before its time or for a near miss.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: the fleet
    interval: 1m
    input_series:
      - {series: 'warmer_redis_up{fleet="down"}', values: 0x5}
      - {series: 'warmer_problem{fleet="warmer",kind="namespace_shared"}', values: 1x20}
      - {series: 'warmer_redis_up{fleet="shop",instance="a"}', values: 0x5}
      - {series: 'warmer_redis_up{fleet="shop",instance="b"}', values: 1x5}
      - {series: 'warmer_processes{fleet="shop",role="worker"}', values: 1 0x4}
      - {series: 'warmer_processes{fleet="shop",role="beat"}', values: 1 0 1x3}
      - {series: 'warmer_processes{fleet="shop",role="reader"}', values: 0x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: WarmerStopped}
      - {eval_time: 10m, alertname: WarmerNotScraped}
      - eval_time: 2m
        alertname: WarmerRedisUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, fleet: down}
            exp_annotations: {summary: "down: Redis is unreachable."}
      - eval_time: 2m
        alertname: WarmerStopped
        exp_alerts:
          - exp_labels: {severity: critical, fleet: shop, role: worker}
            exp_annotations: {summary: "shop: no worker is alive."}
      - eval_time: 15m
        alertname: WarmerNamespaceShared
        exp_alerts:
          - exp_labels: {severity: warning, fleet: warmer}
            exp_annotations: {summary: "warmer: two apps share this Redis, and neither names a namespace."}
      - eval_time: 20m
        alertname: WarmerNotScraped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Nothing reports on warmer, so no other alert can fire."}

  - name: problems
    interval: 1m
    input_series:
      - {series: 'warmer_problem{fleet="shop",kind="overdue",name="product"}', values: 1 1 1 stale}
      - {series: 'warmer_problem{fleet="shop",kind="backlog",name="product"}', values: _ _ _ 1x5}
      - {series: 'warmer_problem{fleet="shop",kind="origin_failing",name="db"}', values: 1x8}
      - {series: 'warmer_problem{fleet="shop",kind="unresolved",name="price"}', values: 1x8}
      - {series: 'warmer_problem{fleet="shop",kind="event_missed",name="sale"}', values: 1x8}
      - {series: 'warmer_problem{fleet="shop",kind="event_query_failing",name="import"}', values: 1x8}
      - {series: 'warmer_problem{fleet="shop",kind="event_at_risk",name="launch"}', values: 1x8}
      - {series: 'warmer_problem{fleet="shop",kind="event_row_refused",name="sales"}', values: 1x8}
    alert_rule_test:
      - {eval_time: 4m, alertname: WarmerOverdue}
      - {eval_time: 1m, alertname: WarmerOriginFailing}
      - eval_time: 5m
        alertname: WarmerOverdue
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, name: product}
            exp_annotations: {summary: "shop: cache product has overdue work."}
      - eval_time: 2m
        alertname: WarmerOriginFailing
        exp_alerts:
          - exp_labels: {severity: critical, fleet: shop, name: db}
            exp_annotations: {summary: "shop: origin db is failing."}
      - eval_time: 5m
        alertname: WarmerKeysFailing
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, name: price}
            exp_annotations: {summary: "shop: keys of cache price cannot be resolved or loaded."}
      - eval_time: 0m
        alertname: WarmerEventLate
        exp_alerts:
          - exp_labels: {severity: critical, fleet: shop, name: sale}
            exp_annotations: {summary: "shop: event sale was missed, or started unready."}
      - eval_time: 0m
        alertname: WarmerEventCannotMakeIt
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, name: launch}
            exp_annotations: {summary: "shop: the budget cannot load the keys of event launch by its start."}
      - eval_time: 5m
        alertname: WarmerEventQueryFailing
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, name: import}
            exp_annotations: {summary: "shop: event import cannot notice changes."}
      - eval_time: 5m
        alertname: WarmerEventRowRefused
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, name: sales}
            exp_annotations: {summary: "shop: a row of event sales will not be warmed."}

  - name: events, budgets, reads and pauses
    interval: 1m
    input_series:
      - {series: 'warmer_event_phase{fleet="shop",event="slow",phase="warming"}', values: 1x10}
      - {series: 'warmer_event_phase{fleet="shop",event="done",phase="warming"}', values: 1x5 0x4}
      - {series: 'warmer_event_start_timestamp_seconds{fleet="shop",event="slow"}', values: 630x10}
      - {series: 'warmer_event_start_timestamp_seconds{fleet="shop",event="done"}', values: 630x10}
      - {series: 'warmer_origin_calls_per_second{fleet="shop",origin="db"}', values: 95x40}
      - {series: 'warmer_origin_calls_per_second{fleet="shop",origin="api"}', values: 100x15 20x24}
      - {series: 'warmer_origin_rate_limit{fleet="shop",origin="db"}', values: 100x40}
      - {series: 'warmer_origin_rate_limit{fleet="shop",origin="api"}', values: 100x40}
      - {series: 'warmer_cache_reads_total{fleet="shop",cache="price",source="local"}', values: 0+1000x10}
      - {series: 'warmer_cache_reads_total{fleet="shop",cache="price",source="default"}', values: 0+20x10}
      - {series: 'warmer_cache_reads_total{fleet="shop",cache="product",source="local"}', values: 0+1000x10}
      - {series: 'warmer_cache_reads_total{fleet="shop",cache="product",source="unavailable"}', values: 0+5x10}
      - {series: 'warmer_cache_paused{fleet="shop",cache="price"}', values: 1x370}
      - {series: 'warmer_cache_paused{fleet="shop",cache="product"}', values: 0x370}
    alert_rule_test:
      - {eval_time: 8m, alertname: WarmerEventAtRisk}
      - {eval_time: 5h, alertname: WarmerLeftPaused}
      - eval_time: 10m
        alertname: WarmerEventAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, event: slow}
            exp_annotations: {summary: "shop: event slow is about to start and is still warming."}
      - eval_time: 35m
        alertname: WarmerNearBudget
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, origin: db}
            exp_annotations: {summary: "shop: origin db has little budget left for misses."}
      - eval_time: 8m
        alertname: WarmerReadsFailing
        exp_alerts:
          - exp_labels: {severity: critical, fleet: shop, cache: price}
            exp_annotations: {summary: "shop: over 1% of the reads of price get a default or an error."}
      - eval_time: 6h
        alertname: WarmerLeftPaused
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, cache: price}
            exp_annotations: {summary: "shop: cache price has been paused for six hours."}

  - name: feeds
    interval: 1m
    input_series:
      - {series: 'warmer_problem{fleet="shop",kind="feed_behind",name="db"}', values: 1x8}
      - {series: 'warmer_feed_gaps_total{fleet="shop",origin="db"}', values: 0+1x30}
      - {series: 'warmer_feed_gaps_total{fleet="shop",origin="deployed"}', values: 1x10 3x19}
      - {series: 'warmer_cache_missed_changes_total{fleet="shop",cache="price"}', values: 0x10 1x19}
      - {series: 'warmer_cache_missed_changes_total{fleet="shop",cache="product"}', values: 4x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: WarmerFeedDown}
      - eval_time: 2m
        alertname: WarmerFeedDown
        exp_alerts:
          - exp_labels: {severity: critical, fleet: shop, name: db}
            exp_annotations: {summary: "shop: the feed of db is broken or behind."}
      - eval_time: 30m
        alertname: WarmerFeedGaps
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, origin: db}
            exp_annotations: {summary: "shop: the feed of db keeps having gaps, and each reloads whole caches."}
      - eval_time: 30m
        alertname: WarmerChangesMissed
        exp_alerts:
          - exp_labels: {severity: warning, fleet: shop, cache: price}
            exp_annotations: {summary: "shop: values of price changed, and its feed did not say so."}
