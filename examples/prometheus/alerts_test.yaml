# Unit tests of alerts.yaml. Run them with: promtool test rules alerts_test.yaml
#
# Series have a sample a minute. "0x9 1x20" is 0 up to minute 9, and 1 from minute 10 to 30.
# "_x10" is no sample up to minute 9, and "stale" ends a series, as when a finding is over.
# exp_alerts lists all that fire, so every other series of a test is checked to be silent.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a dead relay with overdue retries pages, and a deploy does not
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="orphan",state="no_consumer",severity="critical"}', values: _x10 1x10 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="orphan",state="no_consumer",severity="critical"}', values: _x10 0+60x10 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="orphan",state="retrying",severity="warning"}', values: 1x20 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="orphan",state="retrying",severity="warning"}', values: 0+60x20 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="deployed",state="no_consumer",severity="critical"}', values: _x14 1x4 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="deployed",state="no_consumer",severity="critical"}', values: _x14 0+60x4 stale }
    alert_rule_test:
      - { alertname: OutboxNoConsumer, eval_time: 16m }
      - alertname: OutboxNoConsumer
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: orphan }
            exp_annotations:
              summary: orphan has messages and no consumer
              action: Start its subscriber or relay, or check the topic's spelling.
      - { alertname: OutboxNoConsumer, eval_time: 21m }

  - name: a critical finding of unknown age pages
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="orphan",state="no_consumer",severity="critical"}', values: 1x9 }
    alert_rule_test:
      - alertname: OutboxNoConsumer
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: orphan }
            exp_annotations:
              summary: orphan has messages and no consumer
              action: Start its subscriber or relay, or check the topic's spelling.

  - name: a destination that refuses everything pages, though the relay restarts meanwhile
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="down",state="failing",severity="critical",instance="old"}', values: 1x3 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="down",state="failing",severity="critical",instance="old"}', values: 0+60x3 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="down",state="failing",severity="critical",instance="new"}', values: _x5 1x10 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="down",state="failing",severity="critical",instance="new"}', values: _x5 300+60x10 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="blip",state="failing",severity="critical"}', values: _x4 1x4 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="blip",state="failing",severity="critical"}', values: _x4 0+60x4 stale }
    alert_rule_test:
      - { alertname: OutboxDestinationFailing, eval_time: 6m }
      - alertname: OutboxDestinationFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: down }
            exp_annotations:
              summary: Nothing of down is getting through
              action: Run pgoutbox stats --state failing to see the error.
      - { alertname: OutboxDestinationFailing, eval_time: 16m }

  - name: an exclusive topic with messages and no holder
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="ledger",state="no_holder",severity="critical"}', values: _x10 1x10 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="ledger",state="no_holder",severity="critical"}', values: _x10 0+60x10 stale }
    alert_rule_test:
      - { alertname: OutboxNoLeaseHolder, eval_time: 13m }
      - alertname: OutboxNoLeaseHolder
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: ledger }
            exp_annotations:
              summary: Nobody holds the exclusive topic ledger
              action: Start an exclusive subscriber, or make the topic shared.
      - { alertname: OutboxNoLeaseHolder, eval_time: 21m }

  - name: one bad payload is a stuck key and then a dead letter, and pages nobody
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="orders",state="stuck",severity="warning"}', values: 1x20 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="orders",state="stuck",severity="warning"}', values: 0+60x20 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="orders",state="dead_letters",severity="warning"}', values: _x21 1x20 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="orders",state="dead_letters",severity="warning"}', values: _x21 0+60x20 stale }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="orders",state="dead"}', values: 0x20 1x20 }
      - { series: 'pgoutbox_stats_up{source="shop"}', values: 1x41 }
    alert_rule_test:
      - { alertname: OutboxKeyStuck, eval_time: 15m }
      - alertname: OutboxKeyStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: orders }
            exp_annotations:
              summary: A key of orders has been stuck for 16m 0s
              action: Fix the cause and retry the key, or dead-letter its first message.
      - { alertname: OutboxKeyStuck, eval_time: 21m }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{severity="page"}[1h])', eval_time: 40m, exp_samples: [] }

  - name: a topic that is behind, counted once however many instances report it
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="late",state="behind",severity="warning",instance="a"}', values: 1x15 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="late",state="behind",severity="warning",instance="a"}', values: 60+60x15 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="late",state="behind",severity="warning",instance="b"}', values: 1x15 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="late",state="behind",severity="warning",instance="b"}', values: 50+60x15 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="stopped",state="paused",severity="warning"}', values: 1x15 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="stopped",state="paused",severity="warning"}', values: 3000+60x15 stale }
    alert_rule_test:
      - { alertname: OutboxLagging, eval_time: 9m }
      - alertname: OutboxLagging
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: late }
            exp_annotations:
              summary: A ready message of late has waited 11m 0s
              action: Add consumers or concurrency, or look for a flush that hangs.
      - { alertname: OutboxLagging, eval_time: 16m }

  - name: a retry or a snooze that goes on
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="mail",state="retrying",severity="warning"}', values: 1x20 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="mail",state="retrying",severity="warning"}', values: 0+60x20 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="hooks",state="snoozed",severity="warning"}', values: 1x70 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="hooks",state="snoozed",severity="warning"}', values: 0+60x70 stale }
    alert_rule_test:
      - { alertname: OutboxStillRetrying, eval_time: 15m }
      - alertname: OutboxStillRetrying
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: mail }
            exp_annotations:
              summary: A message of mail has been failing for 16m 0s
              action: Run pgoutbox stats --state retrying to see the error.
      - { alertname: OutboxKeyStuck, eval_time: 60m }
      - { alertname: OutboxStillSnoozed, eval_time: 60m }
      - alertname: OutboxStillSnoozed
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: hooks }
            exp_annotations:
              summary: A message of hooks has been snoozed for 1h 1m 0s
              action: Ask the receiver why it wants the message to wait.

  - name: a standby that cannot tell
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="orders",state="unknown",severity="warning"}', values: 1x10 stale }
      - { series: 'pgoutbox_topic_finding_age_seconds{source="shop",topic="orders",state="unknown",severity="warning"}', values: 0+60x10 stale }
    alert_rule_test:
      - { alertname: OutboxStateUnknown, eval_time: 4m }
      - alertname: OutboxStateUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: orders }
            exp_annotations:
              summary: A standby cannot tell whether orders has a consumer
              action: Ask the primary, and check that replication is working.
      - { alertname: OutboxNoConsumer, eval_time: 10m }

  - name: dead letters, counted once however many instances report them
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_depth{source="shop",topic="orders",state="dead",instance="a"}', values: 0x9 1x10 0x10 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="orders",state="dead",instance="b"}', values: 0x9 1x10 0x10 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="orders",state="retrying",instance="a"}', values: 7x30 }
    alert_rule_test:
      - { alertname: OutboxDeadLetters, eval_time: 9m }
      - alertname: OutboxDeadLetters
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: orders }
            exp_annotations:
              summary: orders has 1 dead letters
              action: Read them with pgoutbox dead list, then redrive or delete them.
      - { alertname: OutboxDeadLetters, eval_time: 21m }

  - name: messages that expired lately, even between one instance's last scrape and the next one's first
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_expired{source="shop",topic="orders",instance="a"}', values: 4x9 5x30 }
      - { series: 'pgoutbox_topic_expired{source="shop",topic="rolled",instance="old"}', values: 4x8 stale }
      - { series: 'pgoutbox_topic_expired{source="shop",topic="rolled",instance="new"}', values: _x10 5x30 }
      - { series: 'pgoutbox_topic_expired{source="shop",topic="long-ago",instance="old"}', values: 9x8 stale }
      - { series: 'pgoutbox_topic_expired{source="shop",topic="long-ago",instance="new"}', values: _x10 9x30 }
    alert_rule_test:
      - { alertname: OutboxMessagesExpired, eval_time: 9m }
      - alertname: OutboxMessagesExpired
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: orders }
            exp_annotations:
              summary: Messages of orders expired undelivered
              action: Find out why they waited, or raise the topic's ttl.
          - exp_labels: { severity: ticket, source: shop, topic: rolled }
            exp_annotations:
              summary: Messages of rolled expired undelivered
              action: Find out why they waited, or raise the topic's ttl.
      - { alertname: OutboxMessagesExpired, eval_time: 26m }

  - name: a pause of an hour
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_findings{source="shop",topic="forgotten",state="paused",severity="warning"}', values: 1x70 stale }
      - { series: 'pgoutbox_topic_findings{source="shop",topic="running",state="healthy",severity="ok"}', values: 1x80 }
    alert_rule_test:
      - { alertname: OutboxLeftPaused, eval_time: 59m }
      - alertname: OutboxLeftPaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: forgotten }
            exp_annotations:
              summary: forgotten has been paused for an hour
              action: Resume it, if it was forgotten.
      - { alertname: OutboxLeftPaused, eval_time: 71m }

  - name: more than one failure per ten deliveries, over all instances
    interval: 1m
    input_series:
      - { series: 'pgoutbox_messages_failed_total{source="shop",topic="flaky"}', values: 0+11x20 220x20 }
      - { series: 'pgoutbox_messages_delivered_total{source="shop",topic="flaky"}', values: 0+100x41 }
      - { series: 'pgoutbox_messages_failed_total{source="shop",topic="broken"}', values: 0+1x20 20x20 }
      - { series: 'pgoutbox_messages_delivered_total{source="shop",topic="broken"}', values: 0x41 }
      - { series: 'pgoutbox_messages_failed_total{source="shop",topic="fine",instance="a"}', values: 0+9x41 }
      - { series: 'pgoutbox_messages_delivered_total{source="shop",topic="fine",instance="a"}', values: 0+50x41 }
      - { series: 'pgoutbox_messages_delivered_total{source="shop",topic="fine",instance="b"}', values: 0+50x41 }
      - { series: 'pgoutbox_messages_failed_total{source="shop",topic="idle"}', values: 8x41 }
      - { series: 'pgoutbox_messages_delivered_total{source="shop",topic="idle"}', values: 8x41 }
    alert_rule_test:
      - { alertname: OutboxManyFailures, eval_time: 15m }
      - alertname: OutboxManyFailures
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, topic: flaky }
            exp_annotations:
              summary: flaky has more than one failed attempt per ten deliveries
              action: Run pgoutbox peek to see the errors.
          - exp_labels: { severity: ticket, source: shop, topic: broken }
            exp_annotations:
              summary: broken has more than one failed attempt per ten deliveries
              action: Run pgoutbox peek to see the errors.
      - { alertname: OutboxManyFailures, eval_time: 31m }

  - name: a loop that fails on one instance
    interval: 1m
    input_series:
      - { series: 'pgoutbox_loop_failing{source="shop",loop="heartbeat",instance="a"}', values: 0x9 1x10 0x10 }
      - { series: 'pgoutbox_loop_failing{source="shop",loop="heartbeat",instance="b"}', values: 0x30 }
    alert_rule_test:
      - { alertname: OutboxLoopFailing, eval_time: 14m }
      - alertname: OutboxLoopFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: ticket, source: shop, loop: heartbeat, instance: a }
            exp_annotations:
              summary: The heartbeat loop of a keeps failing
              action: Read its /readyz, and run pgoutbox doctor.
      - { alertname: OutboxLoopFailing, eval_time: 21m }

  - name: a relay refuses a reload, and later takes one
    interval: 1m
    input_series:
      - { series: 'pgoutbox_relay_reload_failing{instance="a"}', values: 0x9 1x10 0x10 }
    alert_rule_test:
      - { alertname: OutboxReloadRefused, eval_time: 14m }
      - alertname: OutboxReloadRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: ticket, instance: a }
            exp_annotations:
              summary: The relay a refused its config, and runs an older one
              action: Mend the file before the relay restarts. Its log names the fault.
      - { alertname: OutboxReloadRefused, eval_time: 21m }

  - name: no instance can read a database's statistics, and later none is scraped
    interval: 1m
    input_series:
      - { series: 'pgoutbox_stats_up{source="shop",instance="a"}', values: 1x9 0x10 1x8 stale }
      - { series: 'pgoutbox_stats_up{source="other",instance="a"}', values: 0x29 stale }
      - { series: 'pgoutbox_stats_up{source="other",instance="b"}', values: 1x29 stale }
    alert_rule_test:
      - { alertname: OutboxUnobserved, eval_time: 14m }
      - alertname: OutboxUnobserved
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: page, source: shop }
            exp_annotations: &unobserved
              summary: The outbox's statistics cannot be read
              action: Check the database, and that Prometheus scrapes pgoutbox.
      - { alertname: OutboxUnobserved, eval_time: 21m }
      - { alertname: OutboxUnobserved, eval_time: 34m }
      - alertname: OutboxUnobserved
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: *unobserved
