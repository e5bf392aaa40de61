# Unit tests of alerts.yaml. Run them with: promtool test rules alerts_test.yaml
#
# Series have a sample a minute. "0x9 1x20" is 0 up to minute 9, and 1 from minute 10 to 30.
# exp_alerts lists all that fire, so every other series of a test is checked to be silent.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an old ready message, unless its topic is paused
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_oldest_ready_age_seconds{source="shop",topic="late",instance="a"}', values: 0x9 600x10 0x10 }
      - { series: 'pgoutbox_topic_oldest_ready_age_seconds{source="shop",topic="late",instance="b"}', values: 0x9 590x10 0x10 }
      - { series: 'pgoutbox_topic_paused{source="shop",topic="late"}', values: 0x30 }
      - { series: 'pgoutbox_topic_oldest_ready_age_seconds{source="shop",topic="busy"}', values: 300x30 }
      - { series: 'pgoutbox_topic_oldest_ready_age_seconds{source="other",topic="late"}', values: 600x30 }
      - { series: 'pgoutbox_topic_paused{source="other",topic="late"}', values: 1x30 }
    alert_rule_test:
      - { alertname: OutboxLagging, eval_time: 14m }
      - alertname: OutboxLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: late }
            exp_annotations:
              summary: A ready message of late has waited 10m 0s
              action: Run pgoutbox stats. If its consumers are healthy, add consumers or concurrency.
      - { alertname: OutboxLagging, eval_time: 21m }

  - name: ready messages and no consumer
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_depth{source="shop",topic="orphan",state="ready"}', values: 1x30 }
      - { series: 'pgoutbox_topic_consumers{source="shop",topic="orphan"}', values: 1x9 0x10 1x10 }
      - { series: 'pgoutbox_topic_paused{source="shop",topic="orphan"}', values: 0x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="empty",state="ready"}', values: 0x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="empty",state="dead"}', values: 3x30 }
      - { series: 'pgoutbox_topic_consumers{source="shop",topic="empty"}', values: 0x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="paused",state="ready"}', values: 3x30 }
      - { series: 'pgoutbox_topic_consumers{source="shop",topic="paused"}', values: 0x30 }
      - { series: 'pgoutbox_topic_paused{source="shop",topic="paused"}', values: 1x30 }
    alert_rule_test:
      - { alertname: OutboxNoConsumer, eval_time: 14m }
      - alertname: OutboxNoConsumer
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: orphan }
            exp_annotations:
              summary: orphan has messages and no consumer
              action: Start its subscriber or relay, or check the topic's spelling.
      - { alertname: OutboxNoConsumer, eval_time: 21m }

  - name: a destination that fails for longer than a moment
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_consumers_failing{source="shop",topic="down"}', values: 0x9 1x10 0x10 }
      - { series: 'pgoutbox_topic_consumers_failing{source="shop",topic="blip"}', values: 0x12 1x3 0x14 }
    alert_rule_test:
      - { alertname: OutboxDestinationFailing, eval_time: 14m }
      - alertname: OutboxDestinationFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: down }
            exp_annotations:
              summary: Every flush of down fails on some consumer
              action: The topic's page in the dashboard shows the error.
      - { alertname: OutboxDestinationFailing, eval_time: 21m }

  - name: an exclusive topic with ready messages and no holder, unless it is paused
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_lease_held{source="shop",topic="ledger"}', values: 1x9 0x10 1x10 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="ledger",state="ready"}', values: 1x30 }
      - { series: 'pgoutbox_topic_paused{source="shop",topic="ledger"}', values: 0x30 }
      - { series: 'pgoutbox_topic_lease_held{source="shop",topic="empty"}', values: 0x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="empty",state="ready"}', values: 0x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="empty",state="dead"}', values: 3x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="shared",state="ready"}', values: 3x30 }
      - { series: 'pgoutbox_topic_lease_held{source="shop",topic="paused"}', values: 0x30 }
      - { series: 'pgoutbox_topic_depth{source="shop",topic="paused",state="ready"}', values: 3x30 }
      - { series: 'pgoutbox_topic_paused{source="shop",topic="paused"}', values: 1x30 }
    alert_rule_test:
      - { alertname: OutboxNoLeaseHolder, eval_time: 11m }
      - alertname: OutboxNoLeaseHolder
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: page, source: shop, topic: ledger }
            exp_annotations:
              summary: Nobody holds the exclusive topic ledger
              action: Start an exclusive subscriber, or make the topic shared.
      - { alertname: OutboxNoLeaseHolder, eval_time: 21m }

  - name: a key that is stuck for over 15 minutes
    interval: 1m
    input_series:
      - { series: 'pgoutbox_topic_oldest_stuck_age_seconds{source="shop",topic="orders"}', values: 0+60x20 0x9 }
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
      - { series: 'pgoutbox_topic_paused{source="shop",topic="forgotten"}', values: 1x70 0x9 }
      - { series: 'pgoutbox_topic_paused{source="shop",topic="running"}', values: 0x80 }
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
