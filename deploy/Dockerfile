# An image for a cluster's head and workers. From the root of a clone:
#     docker build --file deploy/Dockerfile --tag circleval .
# For other extras than these, add for instance --build-arg EXTRAS=hdf5,cuda12
FROM python:3.11-slim AS wheel
COPY pyproject.toml README.md /source/
COPY interpreter /source/interpreter
COPY pipeline /source/pipeline
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python:3.11-slim
ARG EXTRAS=audio,hdf5,text
# KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY --from=wheel /wheel /wheel
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[$EXTRAS]" "ray[default]==2.61.0"
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
