package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"dea/dea"
	"dea/dea/config"
	"dea/internal/bus"
	"dea/internal/cli"
	"dea/internal/install"
)

const agentSignals = `SIGTERM and SIGINT stop every instance and leave the host clean.
SIGUSR1 exits and leaves them running, for the next agent to adopt. SIGUSR2 evacuates.`

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "agent --config FILE",
		Short:   "Run the agent, stager and directory server alone, on any NATS",
		Long:    "Run the agent, stager and directory server alone, on any NATS.\n\n" + agentSignals,
		Example: "  sudo dea agent --config dea.yml",
		GroupID: cli.GroupServer,
		Args:    cobra.NoArgs,
	}
	file := cmd.Flags().String("config", "", "the dea.yml `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *file == "" {
			return cli.Usagef("name the agent's dea.yml with --config")
		}
		signals := catchAgentSignals(cmd.Context())
		defer signals.stop()
		settings, warnings, err := config.Load(*file)
		if err != nil {
			return err
		}
		if err := settings.CheckStandalone(); err != nil {
			return err
		}
		cfg, closeNode, err := openNode(settings, warnings)
		if err != nil {
			return err
		}
		defer closeNode()
		if cfg.Bus, err = bus.Connect(settings.NATSServers, "agent", cfg.Log); err != nil {
			return err
		}
		defer cfg.Bus.Close()
		cfg.Closed = natsListeners(signals.ctx, cfg.Bus)
		agent, err := dea.New(cfg)
		if err != nil {
			return err
		}
		signals.forwardTo(agent)
		return agent.Run(signals.ctx, func() { printReady("%s", agent.ID()) })
	}
	return cmd
}

// openNode locks the data folder and opens the logs. The result lacks only its bus.
func openNode(settings config.Config, warnings []config.Note) (cfg dea.Config, closeAll func(), err error) {
	cfg.Config = settings
	self, err := os.Executable()
	if err != nil {
		return cfg, nil, err
	}
	cfg.ToolsDir = filepath.Dir(self)
	if cfg.Install, err = install.Open(settings.BaseDir); err != nil {
		return cfg, nil, err
	}
	closers := []func() error{cfg.Install.Close}
	closeAll = func() {
		for _, closeOne := range closers {
			_ = closeOne() // the process is ending, and nothing is buffered
		}
	}
	open := func(logging config.Logging) *slog.Logger {
		log, closeLog, failure := logging.Open(os.Stderr)
		if err = errors.Join(err, failure); failure == nil {
			closers = append(closers, closeLog)
		}
		return log
	}
	cfg.Log = open(settings.Logging)
	if cfg.DirectoryLog = cfg.Log; settings.DirectoryServer.Logging != nil {
		cfg.DirectoryLog = open(*settings.DirectoryServer.Logging)
	}
	if err != nil {
		closeAll()
		return cfg, nil, err
	}
	for _, warning := range warnings {
		cfg.Log.Warn(fmt.Sprint(warning))
	}
	return cfg, closeAll, nil
}

// natsListeners is every server that the connection knows. One on this host may listen on all its addresses.
func natsListeners(ctx context.Context, conn *bus.Bus) []netip.AddrPort {
	var listeners []netip.AddrPort
	for _, server := range conn.Servers() {
		parsed, err := url.Parse(server)
		if err != nil {
			continue
		}
		port, _ := strconv.ParseUint(parsed.Port(), 10, 16)
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", parsed.Hostname()) // a server that is down may have no name
		for _, addr := range append(addrs, netip.IPv4Unspecified()) {
			listeners = append(listeners, netip.AddrPortFrom(addr.Unmap(), uint16(port)))
		}
	}
	return listeners
}

// agentControl turns signals into the end of an agent's context, or an evacuation.
type agentControl struct {
	ctx      context.Context
	stop     context.CancelFunc
	evacuate chan os.Signal
}

func catchAgentSignals(ctx context.Context) agentControl {
	ctx, stop := untilStopped(ctx)
	ctx, end := context.WithCancelCause(ctx)
	control := agentControl{ctx: ctx, stop: stop, evacuate: make(chan os.Signal, 1)}
	leave := make(chan os.Signal, 1)
	signal.Notify(leave, syscall.SIGUSR1)
	signal.Notify(control.evacuate, syscall.SIGUSR2)
	go func() {
		select {
		case <-leave:
		case <-ctx.Done():
		}
		end(dea.ErrLeave) // changes nothing if it has ended
	}()
	return control
}

func (c agentControl) forwardTo(agent *dea.Agent) {
	go func() {
		select {
		case <-c.evacuate:
			agent.Evacuate()
		case <-c.ctx.Done():
		}
	}()
}
