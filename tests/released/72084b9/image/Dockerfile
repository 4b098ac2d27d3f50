# Written by envbuild. The wheels bring CUDA, and the host brings the driver.
#
#   docker build --tag described .
#   docker run --rm described envbuild-verify

ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS system
WORKDIR "/opt/envbuild/described/image"
COPY bootstrap.sh ./
RUN bash bootstrap.sh system tidy

# What fetches Python stays behind in this stage.
FROM system AS interpreter
ARG PIP_INDEX_URL
ARG ENVBUILD_CONDA_CHANNEL
COPY python/ python/
RUN bash bootstrap.sh python && mv ../python /python

FROM system
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
COPY --from=interpreter /python/ ../python/

# torch is nearly all of the size, and its layer outlives changes to the project's other pins.
COPY lock/torch.txt lock/
RUN bash bootstrap.sh torch

COPY check/ check/
COPY guard/ guard/
COPY lock/ lock/
COPY system/ system/
RUN bash bootstrap.sh system project check tidy \
    && chmod -R a+rX . \
    && useradd --create-home --uid 10001 app

ENV VIRTUAL_ENV="/opt/envbuild/described/env"
ENV PATH="${VIRTUAL_ENV}/bin:${PATH}" \
    UV_CONSTRAINT="file:///opt/envbuild/described/env/.envbuild/constraints.txt" \
    ENVBUILD_REPORT=/tmp/envbuild-report.json
USER 10001
WORKDIR /home/app
CMD ["python"]
