package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"dea/internal/bus"
	"dea/internal/cli"
	"dea/internal/natsd"
	"dea/registry"
)

// registryFlags are those that dea up and dea registry share.
type registryFlags struct {
	addr, addrFlag, regionsFile string
	preserveFor                 time.Duration
}

func addRegistryFlags(flags *pflag.FlagSet, addrFlag, prefix string) *registryFlags {
	f := &registryFlags{addrFlag: "--" + addrFlag}
	flags.StringVar(&f.addr, addrFlag, "127.0.0.1:8761", "serve the Eureka-compatible registry on this `address`")
	flags.DurationVar(&f.preserveFor, prefix+"self-preservation", registry.DefaultPreserveFor,
		"keep expired leases for up to this `long` when many instances fall silent together; 0 never does")
	flags.StringVar(&f.regionsFile, prefix+"regions-file", "", "a `file` of remote regions to offer, each a line NAME=URL[,URL]")
	return f
}

func (f *registryFlags) config() (registry.Config, error) {
	cfg := registry.Config{Addr: f.addr, AddrSetting: f.addrFlag, PreserveFor: f.preserveFor, Regions: map[string][]string{}}
	if f.preserveFor < 0 {
		return cfg, cli.Usagef("self-preservation cannot last a negative time")
	}
	if f.regionsFile == "" {
		return cfg, nil
	}
	text, err := readSecret(f.regionsFile, "")
	if err != nil {
		return cfg, err
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, urls, found := strings.Cut(line, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		if !found || name == "" || strings.ContainsAny(name, ",:/ ") { // the line is not quoted, since it may hold a password
			return cfg, fmt.Errorf("%s has a line that is not like west=http://user:password@host:8761/eureka/", f.regionsFile)
		}
		cfg.Regions[name] = append(cfg.Regions[name], strings.Split(urls, ",")...)
	}
	return cfg, nil
}

// withCredentials puts the registry's user and password in one of our own URLs.
func withCredentials(own, password string) string {
	parsed, _ := url.Parse(own)
	parsed.User = url.UserPassword(registry.User, password)
	return parsed.String()
}

// registryForApps names the node's address where the registry is on all of them, so that other nodes' apps reach it.
func registryForApps(r *registry.Registry, localIP netip.Addr) string {
	if r.Addr().IP.IsUnspecified() && localIP.IsValid() {
		return strings.Replace(r.URL(), "127.0.0.1", localIP.String(), 1)
	}
	return r.URL()
}

func registryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "registry",
		Short: "Run the Eureka-compatible service registry alone",
		Long: "Run the Eureka-compatible service registry alone.\n" +
			"One on its own keeps everything in --data. Several that share a JetStream account, named by --store-file, agree.\n" +
			"Clients use http://" + registry.User + ":PASSWORD@ADDRESS/eureka/.",
		Example: "  dea registry --data ./registry\n  dea registry --store-file store.url --password-file password --nats-file bus.url",
		GroupID: cli.GroupServer,
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	shared := addRegistryFlags(flags, "http", "")
	data := flags.String("data", "", "keep the registrations, and a password that is made at the first start, in this `folder`")
	storeFile := flags.String("store-file", "", "a `file` with the NATS URLs of an account that has JetStream (or set DEA_STORE_URL)")
	natsURL := flags.String("nats", "", "list the instances of the agents at these NATS `URLs` (or set DEA_NATS_URL)")
	natsFile := flags.String("nats-file", "", "a `file` with those URLs, which keeps a password out of the arguments")
	passwordFile := flags.String("password-file", "", "a `file` with the password that clients need (or set DEA_REGISTRY_PASSWORD)")
	noAuth := flags.Bool("no-auth", false, "let anybody who reaches the port read and write, as Eureka does")
	certFile := flags.String("tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	keyFile := flags.String("tls-key", "", "the PEM `file` of its key")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, cfgErr := shared.config()
		busURL, busErr := readSecret(*natsFile, "DEA_NATS_URL")
		storeURL, storeErr := readSecret(*storeFile, "DEA_STORE_URL")
		password, passwordErr := readSecret(*passwordFile, "DEA_REGISTRY_PASSWORD")
		cfg.Password, cfg.NoAuth, cfg.Log = password, *noAuth, newLogger()
		switch err := cmp.Or(cfgErr, busErr, storeErr, passwordErr); {
		case err != nil:
			return err
		case (*data == "") == (storeURL == ""):
			return cli.Usagef("say where registrations are kept: either in a folder with --data, or in JetStream with --store-file or DEA_STORE_URL")
		case *data == "" && password == "" && !*noAuth:
			return cli.Usagef("give the registry a password, with --password-file or DEA_REGISTRY_PASSWORD")
		case (*certFile == "") != (*keyFile == ""):
			return cli.Usagef("--tls-cert and --tls-key go together")
		case *certFile != "":
			certificate, err := tls.LoadX509KeyPair(*certFile, *keyFile)
			if err != nil {
				return fmt.Errorf("read the certificate: %w", err)
			}
			cfg.Certificate = &certificate
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		if *data != "" {
			return runOwnStore(ctx, cfg, *data, cmp.Or(*natsURL, busURL))
		}
		var err error
		if cfg.Store, err = bus.Connect([]string{storeURL}, "registry store", cfg.Log); err != nil {
			return err
		}
		defer cfg.Store.Close()
		return runRegistry(ctx, cfg, cmp.Or(*natsURL, busURL))
	}
	return cmd
}

// runOwnStore runs a registry on a NATS server in this process, whose passwords nobody else has.
func runOwnStore(ctx context.Context, cfg registry.Config, dir, busURL string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("make the data folder: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return fmt.Errorf("another dea is using %s: stop it, or choose another data folder", dir)
	}
	if cfg.Password == "" && !cfg.NoAuth {
		file := filepath.Join(dir, "password")
		if cfg.Password, err = readSecret(file, ""); errors.Is(err, fs.ErrNotExist) {
			cfg.Password = rand.Text()
			err = renameio.WriteFile(file, []byte(cfg.Password+"\n"), 0o600, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
		}
		if err != nil {
			return err
		}
		cfg.Log.Info("clients need a user and a password", "user", registry.User, "password_file", file)
	}
	nats, err := natsd.Start(natsd.Config{
		Addr: "127.0.0.1:0", Dir: filepath.Join(dir, "nats"), BusPassword: rand.Text(), StorePassword: rand.Text(),
	}, cfg.Log)
	if err != nil {
		return err
	}
	defer nats.Close()
	if cfg.Store, err = nats.Connect(natsd.Store, "registry store", cfg.Log); err != nil {
		return err
	}
	defer cfg.Store.Close()
	return runRegistry(ctx, cfg, busURL)
}

func runRegistry(ctx context.Context, cfg registry.Config, busURL string) (err error) {
	if os.Getenv("GOGC") == "" {
		pacing, stop := context.WithCancel(ctx)
		var pacer sync.WaitGroup
		pacer.Go(func() { paceCollector(pacing) })
		defer pacer.Wait()
		defer stop()
	}
	if busURL != "" {
		if cfg.Bus, err = bus.Connect([]string{busURL}, "registry", cfg.Log); err != nil {
			return err
		}
		defer cfg.Bus.Close()
	}
	r, err := registry.New(cfg)
	if err != nil {
		return err
	}
	return r.Run(ctx, func() { printReady("%s", r.URL()) })
}

// paceCollector leaves room for garbage in proportion to what a collection has to scan. The runtime goes by the whole
// heap, which would also leave room for cached listings and the store's buffers, though they cost nothing to scan.
func paceCollector(ctx context.Context) {
	const roomPercent, leastPercent = 55, 10
	samples := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/gc/scan/heap:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticks := time.NewTicker(100 * time.Millisecond)
	defer ticks.Stop()
	for seen := uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		metrics.Read(samples)
		// What is to be scanned includes garbage, except just after a collection.
		if cycles, scanned, live := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64(); cycles != seen {
			seen = cycles
			debug.SetGCPercent(int(max(roomPercent*min(scanned, live)/max(live, 1), leastPercent)))
		}
	}
}
