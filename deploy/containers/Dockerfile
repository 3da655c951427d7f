# From the top of the checkout: docker build -f deploy/containers/Dockerfile -t tercet:0.2.0 .
FROM debian:12-slim AS build
WORKDIR /source
COPY deploy/install-packages deploy/
RUN deploy/install-packages build package
COPY . .
RUN make deb

FROM debian:12-slim
# The user has a fixed number, so that volumes and Kubernetes can name it.
RUN --mount=from=build,source=/source/build,target=/packages \
    groupadd --gid 10001 tercet && \
    useradd --uid 10001 --gid tercet --home-dir /var/lib/tercet --shell /usr/sbin/nologin tercet && \
    apt-get update && \
    apt-get install --yes --no-install-recommends curl ca-certificates \
        systemd-standalone-sysusers systemd-standalone-tmpfiles /packages/tercet_*.deb && \
    rm -rf /var/lib/apt/lists/*

# A folder within the volume, whose top may belong to root and hold lost+found.
ENV TERCET_DATA_DIR=/var/lib/tercet/data \
    TERCET_AMQP_LISTEN=0.0.0.0:5672
USER 10001:10001
VOLUME /var/lib/tercet
EXPOSE 5672 15672 25672
HEALTHCHECK --interval=5s --start-period=1m \
    CMD ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "http://127.0.0.1:15672/api/health/ready"]
ENTRYPOINT ["tercetd"]
