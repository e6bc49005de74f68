# BUILD_IMAGE supplies Node 24 and npm. Its Node is the one that ships.
ARG BUILD_IMAGE=node:24-bookworm-slim
# Any other RUNTIME_IMAGE must supply the C and C++ libraries that this Node needs.
ARG RUNTIME_IMAGE=scratch
# HELPERS_IMAGE is Debian. It supplies ss, and the libraries of ss and py-spy.
ARG HELPERS_IMAGE=debian:bookworm-slim

FROM ${HELPERS_IMAGE} AS helpers
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates curl iproute2 libunwind8 patchelf unzip zstd
COPY scripts/image /scripts
# A mirror of that conda channel, for a build with no way to the public one.
ARG CONDA_FORGE=""
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then \
      export CURL_CA_BUNDLE=/tmp/ca.crt; cat /etc/ssl/certs/ca-certificates.crt /run/secrets/ca >$CURL_CA_BUNDLE; \
    fi; \
    /scripts/helpers

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY package.json package-lock.json ./
# --ignore-scripts: "prepare" would build before the sources are here.
# Behind a private certificate authority, add --secret id=ca,src=FILE.
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export NODE_EXTRA_CA_CERTS=/run/secrets/ca; fi; \
    npm ci --ignore-scripts --no-audit --no-fund
COPY LICENSE tsconfig.json ./
COPY scripts/build.mjs scripts/
COPY src src
RUN npm run build

# /out becomes the image: Node, the libraries it links to, the bundle, and a launcher for kubectl exec.
ARG RUNTIME_IMAGE
COPY scripts/image scripts/image
RUN set -eu; \
    scripts/image/node "$RUNTIME_IMAGE"; \
    install -Dm644 -t /out/app package.json LICENSE; \
    install -Dm644 -t /out/app/dist dist/*; \
    npm sbom --omit=dev --sbom-format=cyclonedx >/out/app/sbom.cdx.json; \
    printf '#!/usr/local/bin/node --lite-mode\nimport("/app/dist/cli.js");\n' >/out/usr/local/bin/ansible-watchdog; \
    chmod 755 /out/usr/local/bin/ansible-watchdog

FROM ${RUNTIME_IMAGE}
ARG VERSION=0.4.0
ARG REVISION=""
ARG SOURCE=""
LABEL org.opencontainers.image.title="ansible-watchdog" \
      org.opencontainers.image.description="Ends Ansible modules that hang at exit and names stuck reconciles" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.source="${SOURCE}"
COPY --from=helpers /out/ /
COPY --from=build /out/ /
ENV PATH=/usr/local/bin:/usr/bin:/bin
WORKDIR /app
# The operator's image runs as 1001:0, and only the same uid and gid may inspect its processes.
USER 1001:0
EXPOSE 9742
# No optimizing compiler, a small young heap, early collections and one helper thread save a quarter of the memory.
# Left to itself, V8 sets the heap's growth by the speed and size of the host. NODE_OPTIONS does not accept them all.
ENTRYPOINT ["node", "--max-opt=1", "--max-semi-space-size=1", "--incremental-marking-soft-trigger=25", "--heap-growing-percent=50", "--v8-pool-size=1", "/app/dist/cli.js"]
