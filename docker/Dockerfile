# One image for heads and workers. From the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t rllib-ext:0.1.0-cuda .
#   docker build -f docker/Dockerfile --target cpu -t rllib-ext:0.1.0-cpu --build-arg TORCH_INDEX=URL .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
# KubeRay's probes call wget, and the VM launcher needs ssh and rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates git libosmesa6 openssh-client procps python-is-python3 python3-pip rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash ray \
    && install -d -o ray -g ray /results
# No virtual environment: Ray would copy all of it, torch included, for each job that has pip requirements.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 \
    MUJOCO_GL=osmesa RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

FROM system AS dependencies
# The index that PyTorch's installation page gives for CPU builds, or for another CUDA version.
# Without it pip takes its default build, which bundles several gigabytes of CUDA libraries.
ARG TORCH_INDEX=""
# Optional dependencies from pyproject.toml, such as metaworld,dmc,robotics.
ARG EXTRAS=optuna
WORKDIR /opt/rllib-ext
COPY constraints.txt pyproject.toml ./
RUN pip install -c constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} ".[${EXTRAS}]"

# The source comes last, so that editing it reinstalls nothing else.
FROM dependencies AS cpu
COPY LICENSE README.md ./
COPY rllib_ext rllib_ext
RUN pip install --no-deps --force-reinstall .
USER 1000:1000
WORKDIR /home/ray
CMD ["rllib-ext", "--help"]

FROM cpu AS cuda
USER 0
# torch.compile builds its kernels' launchers with the host compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
