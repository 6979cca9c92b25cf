package server

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"dea/internal/api"
)

// secrets are made at dea up's first start. Nothing stored depends on them, so deleting the file changes them all.
type secrets struct {
	Token         string `json:"token"`
	BusPassword   string `json:"bus_password"`
	StorePassword string `json:"store_password"`
}

// registryPassword is given to clients outside the platform, so the token must not follow from it.
func (s secrets) registryPassword() string {
	sum := sha256.Sum256([]byte("registry " + s.Token))
	return hex.EncodeToString(sum[:16])
}

func loadSecrets(dir string) (s secrets, err error) {
	path := filepath.Join(dir, secretsFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		s = secrets{rand.Text(), rand.Text(), rand.Text()}
		return s, writePrivate(path, s)
	} else if err != nil {
		return s, err
	}
	if json.Unmarshal(text, &s) != nil || s.Token == "" || s.BusPassword == "" || s.StorePassword == "" {
		return s, fmt.Errorf("%s is damaged: delete it, and new credentials are made", path)
	}
	return s, nil
}

func writePrivate(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(text, '\n'), 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
}

const secretsFile, clientFile = "secrets.json", "client.json"

// writeClientConfig fills the data folder, and the config folder of whoever will type the client's commands.
func writeClientConfig(dataDir string, config api.Config, log *slog.Logger) error {
	if err := writePrivate(filepath.Join(dataDir, clientFile), config); err != nil {
		return err
	}
	for _, dir := range configFolders() {
		if err := asOwner(dir.uid, dir.gid, func() error { return fillConfigFolder(filepath.Join(dir.path, "dea"), config, log) }); err != nil {
			log.Warn("client commands will need DEA_CONFIG", "set_it_to", filepath.Join(dataDir, clientFile), "error", err)
		}
	}
	return nil
}

type configFolder struct {
	path     string
	uid, gid int
}

// configFolders is root's, and under sudo the user's too. Where sudo kept their variables, the two are one, and theirs.
func configFolders() []configFolder {
	var folders []configFolder
	own, noOwn := os.UserConfigDir()
	if caller, err := user.LookupId(os.Getenv("SUDO_UID")); err == nil && caller.Uid != "0" {
		theirs := configFolder{path: filepath.Join(caller.HomeDir, ".config")}
		theirs.uid, _ = strconv.Atoi(caller.Uid)
		theirs.gid, _ = strconv.Atoi(caller.Gid)
		if os.Getenv("XDG_CONFIG_HOME") != "" || own == theirs.path {
			theirs.path = own
			return []configFolder{theirs}
		}
		folders = append(folders, theirs)
	}
	if noOwn == nil {
		folders = append(folders, configFolder{path: own})
	}
	return folders
}

// asOwner has files made and opened as a user, so that they are the user's and a link of theirs leads nowhere new.
func asOwner(uid, gid int, work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(gid), unix.Setfsuid(uid))
		if err == nil {
			err = work()
		}
		result <- err
	}()
	return <-result
}

func fillConfigFolder(dir string, config api.Config, log *slog.Logger) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, clientFile)
	if text, err := os.ReadFile(path); err == nil {
		var old api.Config
		if json.Unmarshal(text, &old) != nil || old.Token != config.Token {
			if err := os.Rename(path, path+".old"); err != nil {
				return err
			}
			log.Info("another platform's client.json is set aside", "file", path+".old")
		}
	}
	return writePrivate(path, config)
}
