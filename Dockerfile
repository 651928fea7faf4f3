# Not built yet. See docs/devices.md.
#   docker build -t maskwright .                          for a CPU
#   docker build -t maskwright --build-arg EXTRAS=cuda .  for NVIDIA GPUs
#   docker run --gpus all --shm-size=2g -v "$PWD:/data" maskwright pretrain.run --flagfile=gpu --corpus=/data/text ...
FROM python:3.11-slim
# GKE and Vertex AI mount the driver here, and leave it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
# No NVIDIA_VISIBLE_DEVICES: `all` could show a container the GPUs that it was not given.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Logs are pipes, which Python would fill in blocks.
ENV PYTHONUNBUFFERED=1
ARG EXTRAS=""
WORKDIR /opt/maskwright
COPY pyproject.toml constraints.txt README.md LICENSE deploy/restore_cuda.sh ./
COPY maskwright maskwright
COPY vocab vocab
COPY pretrain pretrain
COPY finetune finetune
COPY configs configs
# EXTRAS may come with or without its brackets.
RUN export PIP_NO_CACHE_DIR=1 && extras=$(echo "$EXTRAS" | tr -d '[]') \
    && pip install --constraint constraints.txt ".[s3${extras:+,$extras}]" \
    && sh restore_cuda.sh python
# No shell in between, so that SIGTERM reaches the run and it saves.
ENTRYPOINT ["python", "-m"]
CMD ["pretrain.run", "--help"]
