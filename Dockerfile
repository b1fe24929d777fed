# One image serves as the server, as an agent and as the command line.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
# Dependencies come first, so that a change to the source does not install them again.
COPY constraints.txt pyproject.toml ./
RUN python3 -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], *project["optional-dependencies"]["postgres"], sep="\n")' > /tmp/needed.txt \
    && python3 -m venv /opt/fairgrant \
    && /opt/fairgrant/bin/pip install --no-cache-dir --constraint constraints.txt --requirement /tmp/needed.txt
COPY . .
RUN /opt/fairgrant/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'

FROM ${PYTHON_IMAGE}
# A new volume takes the owner of the folder that it is mounted on, so those folders are made here.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8470 --user-group --create-home fairgrant \
    && install -d -o fairgrant -g fairgrant -m 700 \
        /var/lib/fairgrant /var/lib/fairgrant-agent /secrets/database /secrets/agent /srv/jobs
COPY --from=build /opt/fairgrant /opt/fairgrant

# XDG_DATA_HOME makes /var/lib/fairgrant the default data folder, so commands beside the server need no token.
ENV PATH=/opt/fairgrant/bin:$PATH XDG_DATA_HOME=/var/lib FAIRGRANT_HOST=0.0.0.0
USER 8470:8470
WORKDIR /srv/jobs
EXPOSE 8470
ENTRYPOINT ["tini", "--"]
CMD ["fairgrant", "server"]
