# A simulated plant, from sensor feed to a model that stays current. See docs/deploy.md.
name: streamproj

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # It rotates.

x-environment: &environment
  # Taken from the shell or from .env, if they are set there.
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_ENDPOINT_URL:
  AWS_ALLOW_HTTP:

x-streamproj: &streamproj
  <<: *service
  build: {context: ., dockerfile: deploy/Dockerfile}
  volumes: ["data:/data", "numba:/cache"]

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 2m

services:
  scheduler:
    <<: *streamproj
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    # Not 8786: whoever reaches that port can run code on the workers.
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  worker:
    <<: *streamproj
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 2GiB
      --host 0.0.0.0 --dashboard-address 127.0.0.1:8790
    environment:
      <<: *environment
      # As for --workers. The nanny lets these override its own settings.
      NUMBA_NUM_THREADS: 1
      ZARR_THREADING__MAX_WORKERS: 1
      MALLOC_TRIM_THRESHOLD_: 67108864
      MALLOC_MMAP_THRESHOLD_: 33554432
      MALLOC_ARENA_MAX: 1
    deploy:
      replicas: 2
      # The worker, a job's driver beside it, and the nanny.
      resources: {limits: {memory: 3584M}}
    depends_on: {scheduler: {condition: service_healthy}}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8790/health')"]

  mqtt:
    <<: *service
    image: eclipse-mosquitto:2.0.22
    user: mosquitto
    command: mosquitto -c /mosquitto/config/mosquitto.conf
    volumes: ["./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro", "mqtt:/mosquitto/data"]
    ports: ["127.0.0.1:1883:1883"]
    healthcheck:
      <<: *health
      test: [CMD, mosquitto_pub, -L, "mqtt://127.0.0.1:1883/health", -n, -q, "1"]

  ingest:
    <<: *streamproj
    command: >-
      streamproj ingest mqtt://mqtt:1883/plant/rows /data/plant.zarr --target purity
      --metrics 0.0.0.0:9108
    ports: ["127.0.0.1:9108:9108"]
    depends_on: {mqtt: {condition: service_healthy}}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9108')"]

  feed:
    <<: *streamproj
    command: streamproj simulate mqtt://mqtt:1883/plant/rows --rate ${FEED_RATE:-50}
    # The broker keeps nothing for a reader that has never subscribed.
    depends_on: {ingest: {condition: service_healthy}}

  update:
    <<: *streamproj
    command:
      - sh
      - -ec
      - |
        if [ ! -e /data/model.zarr ]; then
          echo "Waiting for 1,500 rows."
          until streamproj inspect /data/plant.zarr --from 1499 > /dev/null 2>&1; do sleep 2; done
          streamproj fit /data/plant.zarr /data/model.zarr --scheduler tcp://scheduler:8786 ${FIT_OPTIONS:-}
        fi
        while true; do
          streamproj update /data/model.zarr /data/plant.zarr --scheduler tcp://scheduler:8786
          touch /tmp/updated
          sleep ${UPDATE_SECONDS:-30}
        done
    depends_on: {worker: {condition: service_healthy}, ingest: {condition: service_healthy}}
    healthcheck:
      <<: *health
      start_period: 10m
      # The last update is at most ten minutes overdue.
      test:
        - CMD-SHELL
        - find /tmp/updated -mmin -$$((${UPDATE_SECONDS:-30} / 60 + 10)) | grep -q .

  cli:
    <<: *streamproj
    profiles: [cli]  # Only for `docker compose run`.
    restart: "no"
    entrypoint: [streamproj]
    command: [--help]
    environment:
      <<: *environment
      STREAMPROJ_SCHEDULER: tcp://scheduler:8786
      STREAMPROJ_JOBS: /data/jobs

  s3:
    <<: *service
    profiles: [s3]
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    # Without keys it would serve everyone. Its other ports have no login, so they stay inside.
    entrypoint:
      - sh
      - -ec
      - >-
        : "$${AWS_ACCESS_KEY_ID:?Set it in .env}" "$${AWS_SECRET_ACCESS_KEY:?Set it in .env}";
        exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1
        -master.port=9333 -volume.port=8080 -filer.port=8888
        -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=100
        -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    stop_grace_period: 1m
    healthcheck:
      <<: *health
      # Ready means that the bucket exists, which is a folder to the filer.
      test: >-
        bucket=http://127.0.0.1:8888/buckets/plant/;
        curl -fsS http://127.0.0.1:8333/healthz && { curl -fs $$bucket || curl -fsS -X POST $$bucket; }

  kafka:
    <<: *service
    profiles: [kafka]
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *health
      timeout: 30s
      # Ready means that the topic exists, which ingest requires.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --topic rows

  kafka-ingest:
    <<: *streamproj
    profiles: [kafka]
    command: >-
      streamproj ingest kafka://kafka:9092/rows /data/kafka.zarr --target purity --metrics 9109
    depends_on: {kafka: {condition: service_healthy}}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9109')"]

  kafka-feed:
    <<: *streamproj
    profiles: [kafka]
    command: streamproj simulate kafka://kafka:9092/rows --rate ${FEED_RATE:-50}
    depends_on: {kafka: {condition: service_healthy}}

volumes:
  data:
  numba:
  mqtt:
  s3:
  kafka:
