# Two relays that share the load. docs/deploying.md explains this file.
#
# Set the image and the routes, and create the Secret before you apply it:
#
#   kubectl create secret generic pgoutbox-relay \
#     --from-file=database-url --from-file=kafka-password
apiVersion: v1
kind: ConfigMap
metadata:
  name: pgoutbox-relay
data:
  relay.yaml: |
    metrics_listen: ":9090" # only /metrics, /healthz and /readyz
    shutdown_timeout: 25s
    log_format: json
    migrate: true # false if your own tool migrates

    databases:
      - name: shop
        url: ${file:/run/secrets/pgoutbox/database-url}

    routes:
      - topic_pattern: tenant.*
        url: kafka+tls://kafka.example.com:9093?sasl=scram-sha-512
        target: events.{header.type}
        username: relay
        password: ${file:/run/secrets/pgoutbox/kafka-password}
        concurrency: 4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgoutbox-relay
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: pgoutbox-relay
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # An old pod stays until a new one has reached the database.
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pgoutbox-relay
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        prometheus.io/path: /metrics
    spec:
      # The relay may take shutdown_timeout and 4 seconds more. Killed sooner, it may repeat messages.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # The relay reads PGOUTBOX_* variables, and a Service named pgoutbox would define some.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532 # lets that user read the Secret
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: relay
          image: pgoutbox:v1.2.0 # what you built from the Dockerfile
          args: [relay, --config, /etc/pgoutbox/relay.yaml]
          ports:
            - name: metrics
              containerPort: 9090
          # This passes while the database is down, since a restart would not bring it back.
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            timeoutSeconds: 6 # The relay gives the database 5 seconds to answer.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole directories: a file mounted with subPath is never updated.
          volumeMounts:
            - name: config
              mountPath: /etc/pgoutbox
              readOnly: true
            - name: secrets
              mountPath: /run/secrets/pgoutbox
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: pgoutbox-relay
        - name: secrets
          secret:
            secretName: pgoutbox-relay
            defaultMode: 0440
