FROM mambaorg/micromamba:2.3.2-debian12-slim AS build
# Only this stage runs as root.
# hadolint ignore=DL3002
USER 0
WORKDIR /source
COPY . .
RUN sh deploy/install.sh /opt/gitsync

FROM debian:12.11-slim
COPY --from=build /opt/gitsync /opt/gitsync
# ssh refuses a user who has no name.
RUN useradd --uid 65532 --user-group --no-log-init --create-home --home-dir /var/lib/gitsync gitsync
ENV PATH=/opt/gitsync/bin:$PATH \
    GITSYNC_CONFIG=/etc/gitsync/gitsync.yaml \
    SSL_CERT_FILE=/opt/gitsync/ssl/cacert.pem \
    CHECKPOINT_DISABLE=1
USER 65532:65532
WORKDIR /var/lib/gitsync
EXPOSE 8420 8421
ENTRYPOINT ["tini", "--", "gitsync"]
CMD ["run"]
