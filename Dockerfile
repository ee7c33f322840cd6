# canaryfuzz alone, for CI jobs. For an agent that runs as a command, copy the binary into the agent's image:
#     COPY --from=canaryfuzz /usr/local/bin/canaryfuzz /usr/local/bin/
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/canaryfuzz /usr/local/bin/
USER 65532:65532
WORKDIR /tmp
# No ENTRYPOINT: a GitLab runner starts a shell in the image.
CMD ["canaryfuzz", "--help"]
