package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"dea/controller"
	"dea/internal/backup"
	"dea/internal/cli"
	"dea/internal/cluster"
	"dea/internal/install"
	"dea/internal/natsd"
)

// storeEntries are the names in a data folder of which any one means that it holds a platform.
var storeEntries = []string{"nats", "nats-replica", "cluster.json"}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty data folder from a backup",
		Long: "Fill a data folder that holds no platform from a backup, or with - from standard input. The next dea up\n" +
			"starts the apps, with the same tokens. A backup that is not whole, or is from a newer dea, changes nothing.",
		Example: "  sudo dea restore dea.backup\n  ssh vault cat dea.backup | sudo dea restore -",
		GroupID: cli.GroupOperator,
		Args:    oneFile,
	}
	data := addDataFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		file := os.Stdin
		if args[0] != "-" {
			if file, err = os.Open(args[0]); err != nil {
				return err
			}
			defer file.Close()
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		// A signal must end the restore even while its input is silent.
		input, feed := io.Pipe()
		go func() { _, err := io.Copy(feed, file); feed.CloseWithError(err) }()
		defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()

		header, err := restore(ctx, *data, input)
		if err != nil {
			return fmt.Errorf("nothing was restored: %w", err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Restored the backup of %s to %s. Start the platform with the flags that it had.\n", header.Time.Format(time.RFC3339), *data)
		for _, s := range header.Stacks {
			fmt.Fprintf(cmd.OutOrStdout(), "It had the stack %s, from %s. Unless dea.yml names it, add it again with dea stack add.\n", s.Name, s.Source)
		}
		return nil
	}
	return cmd
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func restore(ctx context.Context, dataDir string, input io.Reader) (header backup.Header, err error) {
	found, err := install.Find(dataDir)
	if err != nil {
		return header, err
	}
	fresh := []string{filepath.Join(found.Dir, secretsFile), found.Work, filepath.Join(found.Dir, "lock")}
	for dir := found.Dir; !exists(dir); dir = filepath.Dir(dir) {
		fresh = append(fresh, dir)
	}
	fresh = slices.DeleteFunc(fresh, exists)
	in, err := install.Open(found.Dir)
	if err != nil {
		return header, err
	}
	staged := filepath.Join(in.Work, "restoring") // the store is here until it is known to be whole
	defer func() {
		if err != nil {
			_ = os.RemoveAll(staged) // the next restore would remove it too
			for _, path := range fresh {
				_ = os.Remove(path)
			}
		}
		err = errors.Join(err, in.Close())
	}()
	if slices.ContainsFunc(storeEntries, func(name string) bool { return exists(filepath.Join(in.Dir, name)) }) {
		return header, fmt.Errorf("%s holds a platform: restore to another folder with --data, or first delete that one with dea clean --delete-data", in.Dir)
	}
	if err := os.RemoveAll(staged); err != nil {
		return header, err
	}
	if header, err = fillStore(ctx, staged, input); err != nil {
		return header, err
	}
	// The store comes last: until it is there, the folder holds no platform, and a restore can be run again.
	if err := writePrivate(filepath.Join(in.Dir, secretsFile), header.Secrets); err != nil {
		return header, err
	}
	return header, os.Rename(staged, filepath.Join(in.Dir, cluster.SingleDir))
}

func fillStore(ctx context.Context, dir string, input io.Reader) (header backup.Header, err error) {
	log := newLogger()
	nats, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: dir, BusPassword: rand.Text(), StorePassword: rand.Text()}, log)
	if err != nil {
		return header, err
	}
	defer nats.Close()
	store, err := nats.Connect(natsd.Store, "restore", log)
	if err != nil {
		return header, err
	}
	defer store.Close()
	js, err := jetstream.New(store.Conn, jetstream.WithDefaultTimeout(storeLimit), jetstream.WithPublishAsyncTimeout(storeLimit))
	if err != nil {
		return header, err
	}
	if header, err = backup.Restore(ctx, js, input); err != nil {
		return header, err
	}
	return header, controller.ForgetNodes(ctx, store)
}
