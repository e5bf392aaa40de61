# What `make dist` builds. Run it through scripts/dist, which sets VERSION.
version: 2
project_name: pgoutbox

builds:
  - main: ./cmd/pgoutbox
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=false]
    ldflags: ["-s -w -X main.release={{ .Version }}"]
    # Keep this on one line: scripts/dist replaces it to build fewer.
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]

archives:
  - name_template: "pgoutbox_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE, README.md]

checksum:
  name_template: checksums.txt

# A snapshot needs no tag and no remote, and publishes nothing.
snapshot:
  version_template: "{{ .Env.VERSION }}"

release:
  disable: true
