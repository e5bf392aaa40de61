# Example alerts for the /metrics of `pgoutbox serve` or `pgoutbox relay --listen`.
# Every instance reports the same gauges of each topic, so the rules take their max.
# The thresholds are starting points: set them from what your topics promise.
groups:
  - name: pgoutbox
    rules:
      - alert: OutboxLagging
        expr: |
          max by (source, topic) (pgoutbox_topic_oldest_ready_age_seconds) > 300
            unless max by (source, topic) (pgoutbox_topic_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "A ready message of {{ $labels.topic }} has waited {{ $value | humanizeDuration }}"
          action: "Run pgoutbox stats. If its consumers are healthy, add consumers or concurrency."

      - alert: OutboxNoConsumer
        expr: |
          max by (source, topic) (pgoutbox_topic_depth{state="ready"}) > 0
            and max by (source, topic) (pgoutbox_topic_consumers) == 0
            unless max by (source, topic) (pgoutbox_topic_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.topic }} has messages and no consumer"
          action: "Start its subscriber or relay, or check the topic's spelling."

      - alert: OutboxDestinationFailing
        expr: max by (source, topic) (pgoutbox_topic_consumers_failing) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Every flush of {{ $labels.topic }} fails on some consumer"
          action: "The topic's page in the dashboard shows the error."

      - alert: OutboxNoLeaseHolder
        expr: |
          max by (source, topic) (pgoutbox_topic_lease_held) == 0
            and max by (source, topic) (pgoutbox_topic_depth{state="ready"}) > 0
            unless max by (source, topic) (pgoutbox_topic_paused) == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Nobody holds the exclusive topic {{ $labels.topic }}"
          action: "Start an exclusive subscriber, or make the topic shared."

      - alert: OutboxKeyStuck
        expr: max by (source, topic) (pgoutbox_topic_oldest_stuck_age_seconds) > 900
        labels: { severity: ticket }
        annotations:
          summary: "A key of {{ $labels.topic }} has been stuck for {{ $value | humanizeDuration }}"
          action: "Fix the cause and retry the key, or dead-letter its first message."

      - alert: OutboxDeadLetters
        expr: max by (source, topic) (pgoutbox_topic_depth{state="dead"}) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.topic }} has {{ $value }} dead letters"
          action: "Read them with pgoutbox dead list, then redrive or delete them."

      # This compares across instances, so that it sees a rise during a rollout too.
      - alert: OutboxMessagesExpired
        expr: |
          max by (source, topic) (pgoutbox_topic_expired)
            > min by (source, topic) (min_over_time(pgoutbox_topic_expired[15m]))
        labels: { severity: ticket }
        annotations:
          summary: "Messages of {{ $labels.topic }} expired undelivered"
          action: "Find out why they waited, or raise the topic's ttl."

      - alert: OutboxLeftPaused
        expr: max by (source, topic) (pgoutbox_topic_paused) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.topic }} has been paused for an hour"
          action: "Resume it, if it was forgotten."

      - alert: OutboxManyFailures
        expr: |
          sum by (source, topic) (rate(pgoutbox_messages_failed_total[10m]))
            > 0.1 * sum by (source, topic) (rate(pgoutbox_messages_delivered_total[10m]))
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.topic }} has more than one failed attempt per ten deliveries"
          action: "Run pgoutbox peek to see the errors."

      - alert: OutboxLoopFailing
        expr: pgoutbox_loop_failing == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The {{ $labels.loop }} loop of {{ $labels.instance }} keeps failing"
          action: "Read its /readyz, and run pgoutbox doctor."

      - alert: OutboxReloadRefused
        expr: pgoutbox_relay_reload_failing == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The relay {{ $labels.instance }} refused its config, and runs an older one"
          action: "Mend the file before the relay restarts. Its log names the fault."

      # Without statistics, most of the rules above are silent.
      - alert: OutboxUnobserved
        expr: max by (source) (pgoutbox_stats_up) == 0 or absent(pgoutbox_stats_up)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The outbox's statistics cannot be read"
          action: "Check the database, and that Prometheus scrapes pgoutbox."
