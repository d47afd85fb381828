# The sandbox image. `coordinator image build` sets PACKAGES to the names in
# packages.txt and those given with --package.
ARG BASE=debian:12-slim
FROM ${BASE}

# Java's packages fail to install without the manual's folder.
ARG PACKAGES
RUN mkdir -p /usr/share/man/man1 \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=false ${PACKAGES:?} \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

CMD ["bash"]
