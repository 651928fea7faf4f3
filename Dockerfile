# Not built yet.
#   docker build -t maskwright .                          for a CPU
#   docker build -t maskwright --build-arg EXTRAS=[cuda] .  for NVIDIA GPUs; the host needs only the driver
#   docker run --gpus all -v "$PWD:/data" maskwright pretrain.run --flagfile=configs/laptop.flags --corpus=/data/text ...
FROM python:3.11-slim
ARG EXTRAS=""
WORKDIR /opt/maskwright
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY maskwright maskwright
COPY vocab vocab
COPY pretrain pretrain
COPY finetune finetune
COPY configs configs
RUN pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"
# No shell in between, so that SIGTERM reaches the run and it saves.
ENTRYPOINT ["python", "-m"]
CMD ["pretrain.run", "--help"]
