# `make image` builds this from static binaries, so nothing is pulled.
FROM scratch
COPY tamp nats-server kit nats.conf /
# A new volume takes its owner from here.
COPY --chown=65532:65532 data /data
USER 65532:65532
ENTRYPOINT ["/tamp"]
