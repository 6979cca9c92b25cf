# Go always runs as the user. Only finished binaries run under sudo, so nothing in the user's home becomes root's.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := $(SUDO) env RAPID_SEED=1 DEA_TEST_BIN=$(CURDIR)/bin PATH=$(CURDIR)/.tools/peers/bin:$(shell go env GOROOT)/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:"$(PATH)"

PREFIX ?= /usr/local

.PHONY: build install uninstall package run test test-vm test-systemd lint bench fuzz chaos

build:
	@scripts/setup build
	go build -ldflags='-s -w' -o bin/ ./cmd/dea
	CGO_ENABLED=0 go build -ldflags='-s -w' -o bin/ ./cmd/dea-init ./cmd/dea-static

install: build
	@scripts/install install bin '$(PREFIX)' '$(DESTDIR)'

uninstall:
	@scripts/install uninstall bin '$(PREFIX)' '$(DESTDIR)'

package: build
	@scripts/package bin dist

# UP passes flags to dea up, as in: make run UP="--http 127.0.0.1:9000"
run: build
	@scripts/setup run
	@scripts/run $(UP)

test: build
	@scripts/setup test
	go test -race -count=1 -parallel 4 -timeout 18m -exec '$(AS_ROOT)' ./...

test-vm:
	@scripts/setup build
	@scripts/setup vm
	scripts/test-vm

test-systemd: build
	@scripts/setup vm
	scripts/test-systemd

lint:
	@scripts/setup build
	@scripts/setup lint
	go vet -tags bench ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/dea
	GOOS=windows go build -o /dev/null ./cmd/dea
	.tools/golangci-lint run --build-tags bench ./...

# BENCH narrows the run, as in: make bench BENCH=Start
bench: build
	@scripts/setup bench
	go test -tags bench -count=1 -timeout 60m -v -run 'Test$(BENCH)' -exec '$(AS_ROOT)' ./scripts/bench

# FUZZ narrows the run, and FUZZTIME is each fuzzer's. The tests run their seeds.
FUZZTIME ?= 30s
fuzz:
	AS_ROOT='$(AS_ROOT)' scripts/fuzz '$(FUZZ)' $(FUZZTIME)

# CHAOS passes other flags, as in: make chaos CHAOS="-seed 7 -clusters 1 -faults 30"
chaos: build
	@scripts/setup test
	go test -count=1 -parallel 8 -timeout 6h -v -exec '$(AS_ROOT)' ./e2e/chaos -clusters 4 -faults 250 -longest 20s -cycles 10000 $(CHAOS)
