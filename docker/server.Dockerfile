# The server, with all of FedWild. Mount its kit at /kit.
#   docker build --file docker/server.Dockerfile --tag fedwild-server:0.2.0 .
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
COPY . .
RUN pip install --constraint constraints.txt ".[dicom,heic,export]"

FROM ${BASE}
RUN useradd --uid 10001 --user-group fedwild && install -d -o fedwild -g fedwild /kit /demo
COPY --from=build /opt/fedwild /opt/fedwild
COPY docker/prepare_demo.py /opt/prepare_demo.py
# Compose may run the image as the kit's owner, who has neither a name nor a home in it.
ENV PATH=/opt/fedwild/bin:$PATH HOME=/tmp USER=fedwild PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /kit
EXPOSE 9092
CMD ["sh", "start.sh"]
