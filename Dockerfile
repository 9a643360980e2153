# Weir alone. Add plugins in an image of your own: docs/deployment.md shows how.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin weir \
    && strip -o /usr/local/bin/weir target/release/weir

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 weir \
    && useradd --uid 65532 --gid weir --no-log-init --home-dir /var/lib/weir weir \
    && install --directory --owner weir --group weir /var/lib/weir
COPY --from=build /usr/local/bin/weir /usr/local/bin/weir

ENV WEIR_DATA_DIR=/var/lib/weir WEIR_ADMIN__LISTEN=0.0.0.0:9470
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /etc/weir
EXPOSE 9470
ENTRYPOINT ["weir"]
CMD ["run"]
