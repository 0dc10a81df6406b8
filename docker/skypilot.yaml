# From the repository's root: sky jobs launch docker/skypilot.yaml --env BUCKET=a-name-of-your-own
# After a pre-emption, SkyPilot runs this again on a new machine, and the run resumes from the bucket.
name: clinical-harness-paper

resources:
  accelerators: L4:1
  cpus: 8+
  memory: 32+
  disk_size: 100
  use_spot: true
  job_recovery:
    max_restarts_on_errors: 0
    recover_on_exit_codes: [143] # the SIGTERM of a machine that is shutting down

envs:
  BUCKET: null

workdir: .

file_mounts:
  /bucket:
    name: ${BUCKET}
    # A disk cache that uploads each closed file. The harness needs its fsync, rename and rewriting of files.
    mode: MOUNT_CACHED

setup: |
  set -euo pipefail
  # The machine's own Python may be too old.
  python3 -m pip install --quiet --require-hashes -r requirements/uv.txt
  python3 -m uv python install 3.11
  make setup GPU=1 PYTHON="$(python3 -m uv python find --managed-python 3.11)"
  .venv/bin/harness doctor --device gpu

# SkyPilot appends its wait for the bucket's uploads to this script. Outside a subshell, `set -e` or `exec` would skip it.
run: |
  (
    set -euo pipefail
    export HARNESS_CACHE=$HOME/harness-cache
    mkdir -p "$HARNESS_CACHE"
    # The prepared arrays travel as one object, so that a new machine need not download 50,000 files again.
    if [[ -f /bucket/prepared.tar ]]; then
      tar --extract --file /bucket/prepared.tar --directory "$HARNESS_CACHE"
    else
      for task in lung ecg; do
        .venv/bin/harness data fetch "$task" --data ~/data
        .venv/bin/harness data prepare "$task" --data ~/data
      done
      tar --create --file /bucket/prepared.part --directory "$HARNESS_CACHE" .
      mv /bucket/prepared.part /bucket/prepared.tar
    fi
    exec .venv/bin/harness run paper --device gpu --out /bucket/paper --check
  )
