# From the top of the checkout: docker build -f deploy/containers/Dockerfile -t tercet:0.2.0 .
FROM debian:12-slim AS build
WORKDIR /source
COPY deploy/install-packages deploy/
RUN deploy/install-packages build package
# Debian 12 lacks GCC 16. Without its specs, conda-forge's links against Debian's libraries alone.
RUN --mount=from=mambaorg/micromamba:2,source=/bin/micromamba,target=/usr/local/bin/micromamba \
    apt-get install --yes --no-install-recommends ca-certificates && \
    micromamba create --yes --prefix /opt/gcc --channel conda-forge gcc=16 && \
    rm /opt/gcc/lib/gcc/*/*/specs
COPY . .
RUN make deb CC='/opt/gcc/bin/gcc --sysroot=/' AR=/opt/gcc/bin/gcc-ar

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
