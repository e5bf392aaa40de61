# An image that holds the pgoutbox command and CA roots, and nothing else:
#
#   docker build --build-arg VERSION=v1.2.0 -t pgoutbox:v1.2.0 .

# Go compiles for any platform, so this stage runs on the builder's own.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o pgoutbox ./cmd/pgoutbox

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/pgoutbox /pgoutbox
# Numbers, because there is no /etc/passwd, and so that Kubernetes can tell that this is not root.
USER 65532:65532
ENTRYPOINT ["/pgoutbox"]
CMD ["relay"]
