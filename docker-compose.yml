# `docker compose up --build` starts a deployment and tells the demo's story. The console is at http://localhost:8780.
# One broker without TLS is for trying callgate out: docs/operations.md says what production needs.
name: callgate

x-callgate: &callgate
  image: callgate:0.1.0
  build: {context: ., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 30s

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://kafka:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *checks
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
    restart: unless-stopped

  # It makes the keys once, and hands each service only its own.
  init:
    <<: *callgate
    command:
      - sh
      - -ec
      - |
        test -f /var/lib/callgate/admin.json || callgate init --broker kafka:9092
        install -m 600 /var/lib/callgate/gate.json /etc/callgate/gate/
        install -m 600 /var/lib/callgate/admin.json /etc/callgate/admin/
    volumes: ["root:/var/lib/callgate", "gate:/etc/callgate/gate", "admin:/etc/callgate/admin"]
    depends_on:
      kafka: {condition: service_healthy}

  gate: &worker
    <<: *callgate
    command: [callgate, worker, --role=gate, --metrics-host=0.0.0.0, --metrics-port=9780]
    environment: {CALLGATE_CREDENTIALS: /etc/callgate/gate/gate.json}
    volumes: ["gate:/etc/callgate/gate:ro"]
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9780/healthz')"]
    restart: unless-stopped

  followers:
    <<: *worker
    command: [callgate, worker, --role=correlator, --role=assurance, --metrics-host=0.0.0.0, --metrics-port=9780]

  # `docker compose logs serve` shows the link to sign in with.
  serve:
    <<: *callgate
    command: [callgate, serve, --host, 0.0.0.0, --port, "8780"]
    environment: {CALLGATE_CREDENTIALS: /etc/callgate/admin/admin.json, CALLGATE_URL: "http://localhost:8780"}
    volumes: ["admin:/etc/callgate/admin", "serve:/var/lib/callgate"]
    ports: ["127.0.0.1:8780:8780"]
    depends_on:
      gate: {condition: service_healthy}
      followers: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8780/healthz')"]
    restart: unless-stopped

  # It has a deployment, topics and a worker of its own.
  demo:
    <<: *callgate
    command: [callgate, demo, --broker, "kafka:9092"]
    volumes: ["demo:/var/lib/callgate"]
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  kafka:
  root:
  gate:
  admin:
  serve:
  demo:
