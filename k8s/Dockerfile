# From the checkout: docker build -f k8s/Dockerfile -t adaptive-verify:0.2.0-cuda .
# For ROCm, add --build-arg BASE=vllm/vllm-openai-rocm:v0.36.0. The CUDA image also runs `device: cpu`.
ARG BASE=vllm/vllm-openai:v0.36.0
FROM ${BASE}

# A stopping pod waits for its replica with pgrep.
RUN apt-get update && apt-get install --yes --no-install-recommends procps libgomp1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY adaptive /source/adaptive
COPY deployments /source/deployments
COPY dashboards /source/dashboards
# The base's own Python and vLLM meet the pins, so they stay.
RUN python3 -m pip install --no-cache-dir /source && rm -rf /source

RUN useradd --uid 1000 --non-unique --create-home --home-dir /home/ray ray
USER 1000
WORKDIR /home/ray
ENTRYPOINT []
CMD ["adaptive", "--help"]
