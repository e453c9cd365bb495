# The image of the compose file's `serve` profile. BASE_IMAGE needs Python 3.11 or later and pip.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}
COPY . /src
RUN pip install --no-cache-dir "/src[serve]" && useradd --create-home lmir
USER lmir
ENTRYPOINT ["lmir-es"]
