# Example alerts for the /metrics of `pgoutbox serve` or `pgoutbox relay --listen`.
#
# The rules about topics go by the findings that `pgoutbox stats` and the dashboard show, so
# they agree: a critical finding pages, and a warning makes a ticket. Every instance reports the
# same gauges of each topic, so the rules take their max. With --metrics-group, a topic is a pattern.
#
# The thresholds are starting points: set them from what your topics promise.
groups:
  - name: pgoutbox
    rules:
      # A finding's age comes from the database, so no restart of a relay or of Prometheus
      # sets it back. With "unless", a finding whose age is not known pages too.
      - alert: OutboxNoConsumer
        expr: |
          max by (source, topic) (pgoutbox_topic_findings{state="no_consumer"})
            unless max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="no_consumer"}) <= 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.topic }} has messages and no consumer"
          action: "Start its subscriber or relay, or check the topic's spelling."

      - alert: OutboxNoLeaseHolder
        expr: |
          max by (source, topic) (pgoutbox_topic_findings{state="no_holder"})
            unless max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="no_holder"}) <= 120
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Nobody holds the exclusive topic {{ $labels.topic }}"
          action: "Start an exclusive subscriber, or make the topic shared."

      - alert: OutboxDestinationFailing
        expr: |
          max by (source, topic) (pgoutbox_topic_findings{state="failing"})
            unless max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="failing"}) <= 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Nothing of {{ $labels.topic }} is getting through"
          action: "Run pgoutbox stats --state failing to see the error."

      # The one warning that pages in the end: behind a flush that hangs, nothing is delivered.
      - alert: OutboxLagging
        expr: max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="behind"}) > 300
        for: 5m # The backlog of an outage is old as soon as that ends.
        labels: { severity: page }
        annotations:
          summary: "A ready message of {{ $labels.topic }} has waited {{ $value | humanizeDuration }}"
          action: "Add consumers or concurrency, or look for a flush that hangs."

      - alert: OutboxKeyStuck
        expr: max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="stuck"}) > 900
        labels: { severity: ticket }
        annotations:
          summary: "A key of {{ $labels.topic }} has been stuck for {{ $value | humanizeDuration }}"
          action: "Fix the cause and retry the key, or dead-letter its first message."

      - alert: OutboxStillRetrying
        expr: max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="retrying"}) > 900
        labels: { severity: ticket }
        annotations:
          summary: "A message of {{ $labels.topic }} has been failing for {{ $value | humanizeDuration }}"
          action: "Run pgoutbox stats --state retrying to see the error."

      - alert: OutboxStillSnoozed
        expr: max by (source, topic) (pgoutbox_topic_finding_age_seconds{state="snoozed"}) > 3600
        labels: { severity: ticket }
        annotations:
          summary: "A message of {{ $labels.topic }} has been snoozed for {{ $value | humanizeDuration }}"
          action: "Ask the receiver why it wants the message to wait."

      - alert: OutboxStateUnknown
        expr: max by (source, topic) (pgoutbox_topic_findings{state="unknown"})
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A standby cannot tell whether {{ $labels.topic }} has a consumer"
          action: "Ask the primary, and check that replication is working."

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
        expr: max by (source, topic) (pgoutbox_topic_findings{state="paused"})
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
