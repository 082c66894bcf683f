# `make jaeger-image` builds this from a static binary, so nothing is pulled.
FROM scratch
COPY jaeger /
USER 65532:65532
ENTRYPOINT ["/jaeger"]
