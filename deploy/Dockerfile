# From the top of the checkout:
#   docker build -f deploy/Dockerfile -t REGISTRY/loopscope:VERSION .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p loopscope

# It runs as root, as a container engine gives capabilities to no other user.
FROM debian:bookworm-slim
# The authorities that an https collector is checked by.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/loopscope /usr/bin/loopscope
EXPOSE 9464
ENTRYPOINT ["/usr/bin/loopscope"]
CMD ["daemon", "--runtime", "node"]
