# `make image` builds this: see docs/docker.md. CUDA comes from wheels, and the driver from the host.
# Debian 12 has Python 3.11, which the tests and measurements use.
ARG BASE=debian:bookworm-slim
ARG VARIANT=gpu

FROM ${BASE} AS python
# Debian drops superseded versions, so pins would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

FROM python AS tools
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
# The optional secret `ca` stands in for Debian's certificates, behind a proxy that has its own.
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1 \
    PATH=/opt/tools/bin:$PATH
WORKDIR /source
COPY requirements/ requirements/
COPY pyproject.toml ./
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    python3 -m venv /opt/tools \
    && pip install --no-cache-dir --require-hashes -r requirements/uv.txt \
    && uv pip install --python /opt/tools --require-hashes --group build -c requirements/cpu.txt \
    && uv venv --python /usr/bin/python3 /opt/harness

FROM tools AS packages
ARG VARIANT
# As a constraint, the lock gives its versions and hashes but not its development tools.
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    if [ "$VARIANT" = gpu ]; then set -- --extra gpu --extra torch --overrides requirements/gpu-overrides.txt; fi \
    && uv pip install --python /opt/harness --require-hashes -r pyproject.toml --extra ray "$@" \
        -c "requirements/$VARIANT.txt"
# For `make image TORCH=1`: the version of PyTorch to add. No lock has its CPU build, which only its own index serves.
ARG CPU_TORCH
RUN --mount=type=secret,id=ca,target=/etc/ssl/certs/ca-certificates.crt \
    if [ -n "$CPU_TORCH" ]; then \
        uv pip install --python /opt/harness --torch-backend cpu -r pyproject.toml --extra torch "torch==$CPU_TORCH" \
            -c requirements/cpu.txt; \
    fi

# A layer apart, so that an edit to an entry does not copy gigabytes again.
FROM tools AS project
COPY README.md ./
COPY benchmarks/ benchmarks/
COPY leaderboard/ leaderboard/
COPY harness/ harness/
RUN hatchling build --target wheel && uv pip install --python /opt/harness --no-deps dist/*.whl

FROM python
COPY --from=packages /opt/harness /opt/harness
COPY --from=project /opt/harness /opt/harness
# TensorFlow's own search path misses some of the CUDA wheels. The folders are open to all: callers bring their own uid.
RUN find /opt/harness -type d -path '*/nvidia/*/lib' >/etc/ld.so.conf.d/cuda-wheels.conf \
    && ldconfig \
    && useradd --uid 1000 --home-dir /scratch harness \
    && install --directory --mode 1777 /cache /scratch /work /work/runs
ARG VARIANT
# USER answers the libraries that ask for the name of a uid with no passwd entry.
ENV PATH=/opt/harness/bin:$PATH \
    HARNESS_CACHE=/cache \
    HARNESS_DEVICE=$VARIANT \
    HOME=/scratch \
    TMPDIR=/scratch \
    USER=harness \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
WORKDIR /work
ENTRYPOINT ["tini", "--", "harness"]
CMD ["--help"]
