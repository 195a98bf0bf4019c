# From the root of the checkout: docker build --file packaging/Dockerfile --tag anabranch .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --features vendored --bin anabranch

FROM debian:bookworm-slim
# Certificates for S3 and the schema registry, time zones for `time-zone`, and the library that Kerberos loads.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgssapi-krb5-2 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /var/lib/anabranch
COPY --from=build /source/target/dist/anabranch /usr/local/bin/anabranch
USER 65532:65532
WORKDIR /var/lib/anabranch
ENTRYPOINT ["anabranch"]
CMD ["run", "/etc/anabranch/job.yaml"]
