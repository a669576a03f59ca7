# One image for the head and the workers. On Linux, torch's wheel includes the CUDA libraries.
#
#   docker build -f cluster/Dockerfile -t REGISTRY/bidaf:0.9.0 .
FROM python:3.14-slim-bookworm

# The cluster launcher needs rsync, ssh and tmux, KubeRay's probes need wget, and spot workers curl.
# g++ builds gensim and Triton's launchers.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl g++ openssh-client procps rsync tmux wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/bidaf
COPY constraints.txt LICENSE pyproject.toml README.md ./
COPY analysis analysis
COPY bidaf bidaf
COPY search_spaces search_spaces
# The autoscaler needs boto3 on AWS.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir -c constraints.txt . boto3 && python -m bidaf.build_gensim

COPY cluster/drain-on-spot-notice.sh /usr/local/bin/

# Ray's launcher passes only --runtime=nvidia, and that runtime exposes what these variables name.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
WORKDIR /root
