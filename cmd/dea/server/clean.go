package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/container"
	"dea/internal/install"
)

func cleanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Take what a killed platform left off this machine, and if asked its data",
		Long: "Kill the apps of a platform that is not running, and remove its containers, disks, cgroups, interfaces,\n" +
			"routes and firewall rules. A platform that was stopped with SIGTERM has done so itself.\n" +
			"Without --delete-data, the next dea up brings the apps back.",
		Example: "  sudo dea clean\n  sudo dea clean --delete-data",
		GroupID: cli.GroupOperator,
		Args:    cobra.NoArgs,
	}
	data := addDataFlag(cmd.Flags())
	deleteData := cmd.Flags().Bool("delete-data", false, "also delete every app, release, stack and credential, for good")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *deleteData && os.Getenv("DEA_CONFIG") != "" && configuredDataDir() == "" && !cmd.Flags().Changed("data") {
			return cli.Usagef("DEA_CONFIG is not in a data folder, and may be of another platform than the one in %s: name the folder to delete with --data", *data)
		}
		found, err := install.Find(*data)
		if err != nil {
			return err
		}
		if !found.Occupied && (!*deleteData || !found.HasData()) {
			fmt.Fprintf(cmd.OutOrStdout(), "Nothing of a platform in %s is left to remove.\n", found.Dir)
			return nil
		}
		in, err := install.Open(found.Dir)
		if err != nil {
			return err
		}
		if err := container.Clean(in); err != nil {
			return errors.Join(err, in.Close())
		}
		fmt.Fprintln(cmd.OutOrStdout(), "No container, disk, cgroup, interface or rule of the platform is left.")
		if *deleteData {
			err = deleteDataFolder(cmd, in)
		}
		return errors.Join(err, in.Close())
	}
	return cmd
}

func deleteDataFolder(cmd *cobra.Command, in *install.Install) error {
	forgetClientConfig(in.Dir)
	others, err := in.Delete()
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Deleted the data in %s.\n", in.Dir)
	if len(others) > 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "The folder stays, for these are not dea's: %s\n", strings.Join(others, ", "))
	}
	return nil
}

// forgetClientConfig removes the copies of client.json that dea up made, but not another platform's.
func forgetClientConfig(dataDir string) {
	tokenIn := func(path string) string {
		var config api.Config
		text, _ := os.ReadFile(path)
		_ = json.Unmarshal(text, &config) // what cannot be read has no token
		return config.Token
	}
	token := tokenIn(filepath.Join(dataDir, clientFile))
	for _, folder := range configFolders() {
		path := filepath.Join(folder.path, "dea", clientFile)
		// A copy that stays holds a token which no longer opens anything.
		_ = asOwner(folder.uid, folder.gid, func() error {
			if token == "" || tokenIn(path) != token {
				return nil
			}
			return errors.Join(os.Remove(path), os.Remove(filepath.Dir(path)))
		})
	}
}
