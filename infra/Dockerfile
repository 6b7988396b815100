# For every node, with or without a GPU: torch's wheels bring CUDA, and the host brings the driver.
# They are built for CUDA 13, which needs driver R580 or later, and a GPU newer than the V100.
#   docker build --platform linux/amd64 -f infra/Dockerfile -t fsl .
FROM python:3.14-slim-trixie

# Ray's launcher needs ssh and rsync, KubeRay's probes wget, and torch.compile a compiler.
# Debian drops superseded versions, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0

# Not a virtual environment: Ray starts from a login shell, which resets PATH.
ENV UV_PROJECT_ENVIRONMENT=/usr/local UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /opt/fsl
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --inexact --no-dev --no-install-project

# A job's --working-dir takes precedence over this copy.
COPY README.md LICENSE ./
COPY fsl fsl
COPY jobs jobs
# The launcher mounts the token in ~/.ray, readable only by the host's user, which is 1000.
RUN uv sync --frozen --inexact --no-dev --no-editable \
    && useradd --create-home --uid 1000 ray \
    && install -d -o ray -g ray /home/ray/.ray
USER 1000
# GKE mounts the driver under /usr/local/nvidia, and leaves it off the paths.
ENV HOME=/home/ray \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled
