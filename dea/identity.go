package dea

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"

	"dea/directory"
)

// identity is what makes a restarted agent the same one, to controllers and to holders of its signed URLs.
type identity struct {
	Format  int                    `json:"format"`
	ID      string                 `json:"id"`
	Key     string                 `json:"signing_key"`
	Retired []directory.RetiredKey `json:"retired_keys,omitempty"`
}

const identityFile = "agent.json"

func newKey() string { return rand.Text() + rand.Text() }

func loadIdentity(dir string, log *slog.Logger) (identity, error) {
	path := filepath.Join(dir, identityFile)
	var saved identity
	switch err := readState(path, &saved); {
	case errors.Is(err, errNewerFormat):
		return saved, err
	case err == nil && uuid.Validate(saved.ID) == nil && saved.Key != "":
		return saved, nil
	case !errors.Is(err, fs.ErrNotExist):
		log.Warn("the agent's identity is damaged; it takes a new one", "file", path)
	}
	fresh := identity{Format: stateFormat, ID: uuid.NewString(), Key: newKey()}
	return fresh, fresh.save(dir)
}

func (i identity) save(dir string) error {
	text, err := json.Marshal(i)
	if err == nil {
		err = renameio.WriteFile(filepath.Join(dir, identityFile), text, 0o600, renameio.WithTempDir(dir))
	}
	if err != nil {
		return fmt.Errorf("save the agent's identity: %w", err)
	}
	return nil
}

// rotateKey leaves a.identity as it was at boot: from then on the directory server holds the keys.
func (a *Agent) rotateKey() error {
	next := a.identity
	next.Key = newKey()
	return a.directory.Rotate(next.Key, func(retired []directory.RetiredKey) error {
		next.Retired = retired
		return next.save(a.config.Install.Work)
	})
}
