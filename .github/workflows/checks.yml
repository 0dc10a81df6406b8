# This runs code from forks: keep it on hosted runners, with no secrets and a token that only reads.
name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

env:
  HARNESS_OFFLINE: "1"

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    services:
      mongodb:
        image: mongo:8.0
        env:
          GLIBC_TUNABLES: glibc.pthread.rseq=1 # as in docker/compose.yaml
        ports: ["127.0.0.1:27017:27017"]
    env:
      HARNESS_TEST_MONGODB: mongodb://127.0.0.1:27017
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint
      - run: make torch
      - run: make test
      - run: make test-slow

  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Run smoke in the CPU image
        run: |
          make bench MATRIX=smoke DOCKER=1 DOCKER_FLAGS=--network=none
          cat runs/smoke/leaderboard/README.md >>"$GITHUB_STEP_SUMMARY"

  entries:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge commit, and the base that is its first parent
      - run: make image TORCH=1
      - name: Run the entry check on new and changed entries
        env:
          IMAGE: clinical-harness:cpu-torch
        run: .github/scripts/check-entries HEAD^ docker/run

  deployment:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: >-
          make lint-deploy
          HADOLINT="docker run --rm --interactive hadolint/hadolint:v2.15.1 hadolint"
          ACTIONLINT="docker run --rm --volume $PWD:/repo:ro --workdir /repo rhysd/actionlint:1.7.12"
