# From the repository's root: docker build -f deploy/Dockerfile -t callgate:0.1.0 .
FROM python:3.12-slim-bookworm AS build
COPY pyproject.toml README.md /src/
COPY streams /src/streams
COPY schemas /src/schemas
COPY policies /src/policies
RUN python -m venv /opt/callgate && /opt/callgate/bin/pip install --no-cache-dir "/src[worker,server]"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/callgate /opt/callgate
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin callgate \
 && install -d -o 10001 -g 10001 -m 700 /var/lib/callgate /etc/callgate/gate /etc/callgate/admin
ENV PATH=/opt/callgate/bin:$PATH CALLGATE_DIR=/var/lib/callgate PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/callgate
CMD ["callgate", "worker"]
