# The only workflow for GPU runners. It runs main, so only code that was reviewed and merged.
# docs/ci.md has the runner's set-up.
name: Benchmark

on:
  schedule:
    - cron: "17 2 * * 6"
  workflow_dispatch:
    inputs:
      matrix:
        description: A matrix in benchmarks/, by name
        default: paper
      only:
        description: Only the experiments that match this glob
      max-time:
        description: Stop with a partial leaderboard after this long, up to 22h
        default: 22h
      check:
        description: Fail unless the published claims hold (paper only)
        type: boolean
        default: true

permissions:
  contents: read

concurrency:
  group: bench

defaults:
  run:
    shell: bash

# Inputs reach scripts through the environment alone.
env:
  MATRIX: ${{ inputs.matrix || 'paper' }}

jobs:
  bench:
    if: vars.HARNESS_STATE != '' && github.ref == 'refs/heads/main'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1430
    outputs:
      artifact: ${{ steps.upload.outputs.artifact-id }}
    env:
      DOCKER: "1"
      GPU: "1"
      ONLY: ${{ inputs.only }}
      MAX_TIME: ${{ inputs.max-time || '22h' }}
      CHECK: ${{ github.event_name == 'schedule' || inputs.check }}
      # Outside the workspace, which each checkout cleans.
      STATE: ${{ vars.HARNESS_STATE }}
      HARNESS_DATA: ${{ vars.HARNESS_STATE }}/data
      HARNESS_CACHE: ${{ vars.HARNESS_STATE }}/cache
      CONTAINER: harness-bench-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Check the inputs
        run: |
          [[ $MATRIX =~ ^[A-Za-z0-9][A-Za-z0-9_-]*$ && -f benchmarks/$MATRIX.yaml ]] ||
            { echo "::error::matrix must name a file in benchmarks/, such as paper."; exit 2; }
          [[ $MAX_TIME =~ ^([0-9]+[hms])+$ ]] || { echo "::error::max-time must be like 5h30m."; exit 2; }
          mkdir -p "$HARNESS_DATA"

      - name: Check the GPU
        run: make cli ARGS="doctor --device gpu"

      # This has the network, and runs no entry's code.
      - name: Download the data that is missing
        if: env.MATRIX != 'smoke'
        run: |
          for task in lung ecg; do
            make cli ARGS="data prepare $task" || make cli ARGS="data fetch $task"
          done

      # Nor does this.
      - name: Download the pretrained weights that are missing
        run: make cli ARGS="entry fetch --matrix $MATRIX"

      # The container can write to the cache and this matrix's folder. Of the checkout, it can only read leaderboard/.
      - name: Run the matrix, without network
        id: run
        env:
          HARNESS_OFFLINE: "1"
          HARNESS_PUBLIC: "1" # its log and its results are published, so it must read no private data set
        run: |
          [[ $CHECK == true && $MATRIX == paper ]] && check=--check || check=
          exec make bench DOCKER_FLAGS="--network=none --name=$CONTAINER" \
            ARGS="--out ${STATE@Q}/runs/$MATRIX --max-time $MAX_TIME --against leaderboard $check"

      # Regular files only: a link left by an entry would be followed to the runner's own files.
      - name: Stop the container, and collect its results
        id: collect
        if: always() && steps.run.outcome != 'skipped'
        run: |
          docker stop "$CONTAINER" 2>/dev/null || true
          mkdir -p "$RUNNER_TEMP/run" "$STATE/runs/$MATRIX"
          cd "$STATE/runs/$MATRIX"
          find . -maxdepth 3 -type f \( -path './bundle/*.json' -o -path './logs/*.log' \) \
            -exec cp --parents --target-directory "$RUNNER_TEMP/run" {} +

      - uses: actions/upload-artifact@v6
        id: upload
        if: always() && steps.collect.outcome == 'success'
        with:
          name: run
          path: ${{ runner.temp }}/run
          overwrite: true

  # The token that writes stays off the GPU runner, and this job runs no entry's code.
  propose:
    needs: bench
    if: ${{ !cancelled() && needs.bench.outputs.artifact != '' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          ref: main # its tip, which may have moved during the run
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v7
        with:
          name: run
          path: runs/${{ env.MATRIX }}

      # A regression has failed the job above, and must not stop this one. Any other fault leaves no changes.md.
      - name: Write the job summary
        run: |
          pages=runs/$MATRIX/leaderboard
          make cli ARGS="leaderboard runs/$MATRIX --out $pages --against leaderboard" || [[ -f $pages/changes.md ]]
          cat "$pages/changes.md" "$pages/README.md" >>"$GITHUB_STEP_SUMMARY"

      - name: Propose the leaderboard change
        if: env.MATRIX != 'smoke' && env.MATRIX != 'quick'
        env:
          GH_TOKEN: ${{ github.token }}
          OUTCOME: ${{ needs.bench.result }}
        run: |
          make leaderboard
          .github/scripts/propose
