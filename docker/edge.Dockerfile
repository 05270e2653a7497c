# A site, on a CPU. Mount its kit at /kit.
#   docker build --file docker/edge.Dockerfile --tag fedwild-edge:0.2.0 .
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS build
# Give the index of PyTorch's CPU builds. Empty: pip's usual one, which brings gigabytes of CUDA.
ARG TORCH_INDEX=
ENV PATH=/opt/fedwild/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
RUN python -m venv /opt/fedwild
COPY constraints.txt ./
RUN pip install --no-deps --constraint constraints.txt \
    ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision
COPY docker/edge-requirements.txt docker/
RUN pip install --requirement docker/edge-requirements.txt
COPY . .
RUN pip install --no-deps --constraint constraints.txt .

FROM ${BASE}
RUN useradd --uid 10001 --user-group fedwild && install -d -o fedwild -g fedwild /kit
COPY --from=build /opt/fedwild /opt/fedwild
# Compose may run the image as the kit's owner, who has neither a name nor a home in it.
ENV PATH=/opt/fedwild/bin:$PATH HOME=/tmp USER=fedwild PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /kit
CMD ["sh", "start.sh"]
