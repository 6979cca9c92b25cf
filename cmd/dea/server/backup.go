package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/go-units"
	"github.com/google/renameio/v2"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"dea/internal/api"
	"dea/internal/backup"
	"dea/internal/bus"
	"dea/internal/cli"
	"dea/internal/install"
	"dea/internal/natsd"
	"dea/internal/stack"
)

// storeLimit allows for a synced write, or a read, on a disk that is busy.
const storeLimit = time.Minute

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the running platform's apps, releases and credentials to a file",
		Long: "Write all that the platform stores to a file, or with - to standard output, while it goes on running.\n" +
			"Run it on a machine that has a controller. The backup holds every secret of the platform and its apps.",
		Example: "  sudo dea backup /var/backups/dea.backup\n  sudo dea backup - | ssh vault 'cat >dea.backup'",
		GroupID: cli.GroupOperator,
		Args:    oneFile,
	}
	data := addDataFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
			return cli.Usagef("a backup is not for a terminal: name a file, or pipe it")
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		if args[0] == "-" {
			return writeBackup(ctx, *data, os.Stdout)
		}
		size, err := writeBackupFile(ctx, *data, args[0])
		if err == nil {
			cmd.PrintErrf("Wrote %s (%s). It holds every secret, so keep it private, and on another machine.\n", args[0], units.BytesSize(float64(size)))
		}
		return err
	}
	return cmd
}

func oneFile(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return fmt.Errorf("name one file, or - for a pipe: %s", cmd.UseLine())
	}
	return nil
}

// writeBackupFile replaces an older file only with a backup that is whole and synced.
func writeBackupFile(ctx context.Context, dataDir, path string) (int64, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return 0, fmt.Errorf("%s is not a regular file: name one, or use - and redirect the output", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return 0, fmt.Errorf("write %s: %w", path, err)
	}
	defer file.Cleanup() //nolint:errcheck // a no-op once replaced
	if err := writeBackup(ctx, dataDir, file); err != nil {
		return 0, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return size, errors.Join(err, file.CloseAtomicallyReplace())
}

func writeBackup(ctx context.Context, dataDir string, out io.Writer) error {
	if os.Geteuid() != 0 {
		return errors.New("only root can read the platform's store: run this command with sudo")
	}
	in, err := install.Find(dataDir)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(in.Dir, clientFile))
	if errors.Is(err, fs.ErrNotExist) || !in.InUse() {
		return fmt.Errorf("no controller is running on %s: start dea up, or name its folder with --data", in.Dir)
	}
	var client api.Config
	var address *url.URL
	if err == nil {
		err = json.Unmarshal(text, &client)
	}
	if err == nil {
		address, err = url.Parse(client.NATS)
	}
	if err != nil {
		return fmt.Errorf("%s in %s cannot be read: restart dea up, which writes it", clientFile, in.Dir)
	}
	own, err := loadSecrets(in.Dir)
	if err != nil {
		return err
	}
	store, err := bus.Access{URL: natsd.Store.URL(address.Host, own.StorePassword)}.Connect("backup", newLogger())
	if err != nil {
		return fmt.Errorf("%w; in a cluster, run dea backup on a machine that holds the store", err)
	}
	defer store.Close()
	js, err := jetstream.New(store.Conn, jetstream.WithDefaultTimeout(storeLimit))
	if err != nil {
		return err
	}

	var header backup.Header
	own.Token = client.Token // a controller that joined has the first machine's
	if header.Secrets, err = json.Marshal(own); err != nil {
		return err
	}
	if header.Stacks, err = addedStacks(in.Dir); err != nil {
		return err
	}
	return backup.Write(ctx, js, header, out)
}

func addedStacks(dataDir string) (added []backup.Stack, err error) {
	catalog, err := stack.NewCatalog(dataDir)
	if err != nil {
		return nil, err
	}
	stacks, err := catalog.List()
	for _, s := range stacks {
		if s.Name != stack.Host {
			added = append(added, backup.Stack{Name: s.Name, Source: s.Source})
		}
	}
	return added, err
}
