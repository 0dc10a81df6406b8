# See docs/docker.md. MongoDB has no password, so it is published on loopback only.
name: clinical-harness

x-harness: &harness
  user: ${HARNESS_USER:?set it to $$(id -u):$$(id -g), so that the results are yours}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]
  pull_policy: never
  environment:
    HARNESS_DATA: /data
    HARNESS_OFFLINE:
    HARNESS_WORKERS:
    CUDA_VISIBLE_DEVICES:
    XLA_FLAGS:
  # Docker would make a missing folder as root.
  volumes:
    - {type: bind, source: "${HARNESS_DATA:?set it to the folder that holds lidc/ and ptbxl/}", target: /data, read_only: true, bind: {create_host_path: false}}
    - {type: bind, source: ../runs, target: /work/runs, bind: {create_host_path: false}}
    - cache:/cache
  # Started, but not waited for: most commands need no database.
  depends_on: [mongodb]
  command: [run, smoke]

services:
  harness:
    <<: *harness
    image: clinical-harness:cpu
    build: {context: .., args: {VARIANT: cpu}}

  harness-gpu:
    <<: *harness
    profiles: [gpu]
    image: clinical-harness:gpu
    build: {context: .., args: {VARIANT: gpu}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  mongodb:
    image: mongo:8.0
    # Turns off the allocator's per-CPU caches, with which MongoDB 8 refuses to start on Linux 6.19 to 7.0.13.
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ports: ["127.0.0.1:27017:27017"]
    volumes: ["mongodb:/data/db"]
    healthcheck:
      test: [CMD, mongosh, --quiet, --eval, "db.adminCommand('ping')"]
      interval: 5s
      start_period: 30s

volumes:
  cache:
  mongodb:
