# A lane's developer image. `invoke container` builds it, and docs/containers.md describes it.
# The project's source is mounted, never copied, so an edit to it rebuilds nothing.
ARG BASE=debian:12-slim

FROM ${BASE} AS tools
COPY ci/with-index-settings /usr/local/bin/
# The base decides the versions of these, so that any Debian or Ubuntu will do.
# hadolint ignore=DL3008
RUN --mount=type=secret,id=index-settings \
    with-index-settings apt-get update \
    && DEBIAN_FRONTEND=noninteractive with-index-settings apt-get install -y --no-install-recommends \
        binutils ca-certificates g++ git python3-dev python3-venv zlib1g \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY ci/constraints.txt /opt/
RUN --mount=type=secret,id=index-settings \
    python3 -m venv /opt/tools \
    && with-index-settings /opt/tools/bin/pip install --quiet --requirement /opt/constraints.txt
ENV PATH=/opt/tools/bin:${PATH} \
    LANG=C.UTF-8 \
    CUDNN_MATRIX_TOOLS=/opt/tools \
    CUDNN_MATRIX_HOME=/opt/store
WORKDIR /opt/project

FROM tools AS project
COPY pyproject.toml ./
COPY ci ci/
ARG CUDNN=cudnn9
# 1 adds what only a GPU needs.
ARG GPU=0
RUN --mount=type=secret,id=index-settings \
    PYTHONPATH=ci with-index-settings python -m cudnn_matrix.container.fill project "${CUDNN}" "${GPU}"

FROM tools
# The lanes, the lock and the modules that fetch: no other edit fetches the SDK again.
COPY --from=project /opt/project/build/fetcher ./
ARG CUDNN=cudnn9
ARG GPU=0
# The cache of conda's listings names the user's mirror.
RUN --mount=type=secret,id=index-settings \
    with-index-settings python -m cudnn_matrix.container.fill sdk "${CUDNN}" "${GPU}" \
    && rm -rf /opt/store/repodata /opt/store/partial /opt/store/entries/.*.lock \
    && chmod 1777 /opt/store /opt/store/entries

COPY --from=project /opt/project/build/wheelhouse /opt/wheelhouse/
ARG UID=1000
ARG GID=1000
RUN groupadd --non-unique --gid "${GID}" developer \
    && useradd --non-unique --uid "${UID}" --gid "${GID}" --no-log-init --create-home \
        --shell /bin/bash developer \
    && git config --system safe.directory /workspace
ENV PIP_NO_INDEX=1 \
    PIP_FIND_LINKS=/opt/wheelhouse \
    CCACHE_DIR=/workspace/build/compiler-cache
WORKDIR /workspace
USER ${UID}:${GID}
CMD ["bash"]
