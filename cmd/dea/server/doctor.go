package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"dea/dea/config"
	"dea/internal/cli"
	"dea/internal/doctor"
	"dea/internal/install"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine for what the platform needs, and say how to mend it",
		Long: "Check the kernel, cgroups, loop devices, nftables, tools, the containers' subnet, other firewalls, the disk\n" +
			"and the ports. It changes nothing, and takes the flags that you give dea up. The status is 1 if a check fails.",
		Example: "  sudo dea doctor\n  sudo dea doctor --http :80 --https :443 --json",
		GroupID: cli.GroupOperator,
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	data := addDataFlag(flags)
	asJSON := flags.Bool("json", false, "print JSON")
	listening := []string{"http", "https", "status", "api", "nats", "registry"}
	upFlags := upCommand().Flags()
	upFlags.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(listening, f.Name) })
	flags.AddFlagSet(upFlags)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if os.Geteuid() != 0 {
			return errors.New("only root can try what containers need: run this command with sudo")
		}
		if file := flags.Lookup("config").Value.String(); file != "" {
			settings, _, err := config.Load(file)
			if err != nil {
				return err
			}
			if settings.BaseDir != "" && !flags.Changed("data") {
				*data = settings.BaseDir
			}
		}
		var cfg doctor.Config
		if cfg.Install, err = install.Find(*data); err != nil {
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		cfg.ToolsDir = filepath.Dir(self)
		for _, name := range listening {
			if addr := flags.Lookup(name).Value.String(); addr != "" {
				cfg.Listeners = append(cfg.Listeners, doctor.Listener{Flag: "--" + name, Addr: addr})
			}
		}
		findings := doctor.Examine(cfg)
		if *asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(findings)
		} else {
			printFindings(cmd, findings)
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Failed }) {
			return errors.New("the platform will not work here until what failed is mended")
		}
		return err
	}
	return cmd
}

func printFindings(cmd *cobra.Command, findings []doctor.Finding) {
	for _, f := range findings {
		fmt.Fprintf(cmd.OutOrStdout(), "%-8s %-10s %s\n", f.Status, f.Check, f.Detail)
		if f.Fix != "" {
			fmt.Fprintf(cmd.OutOrStdout(), "%19s To mend it, %s.\n", "", f.Fix)
		}
	}
}
