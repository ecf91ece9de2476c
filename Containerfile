FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY agent agent
COPY aggregator aggregator
COPY adapters adapters
COPY cli cli
RUN python -m venv /opt/nodemend && /opt/nodemend/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/nodemend /opt/nodemend
RUN ln -s /opt/nodemend/bin/nodemend /usr/local/bin/nodemend \
    && groupadd --gid 10001 nodemend \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/nodemend --create-home nodemend
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 10001:10001
EXPOSE 7440 9440
ENTRYPOINT ["nodemend"]
