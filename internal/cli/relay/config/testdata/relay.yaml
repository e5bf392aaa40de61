databases:
  - name: eu
    url: postgres://relay@eu.db.example/shop
    password: ${DB_PASSWORD}
  - name: us
    url: postgres://relay@us.db.example/shop
    schema: Events

defaults:
  concurrency: 4
  retry:
    max_attempts: 20
    max_delay: 1m

routes:
  - topic: orders
    fan_out: [orders.kafka, orders.hook]

  - topic: orders.kafka
    url: kafka+tls://k1.example:9093,k2.example:9093/orders?sasl=scram-sha-512
    username: relay
    password: ${KAFKA_PASSWORD}
    batch_size: 2500

  - topic: orders.hook
    url: https://partner.example/hooks/orders
    ttl: 7d
    webhook:
      secret: ${HOOK_SECRET}
      timeout: 10s
      headers:
        X-Tenant: shop-17

  - topic: écritures
    url: redis://cache.example/2?stream=ledger
    databases: [eu]
    exclusive: true
    concurrency: 1
    retry:
      max_attempts: unlimited
