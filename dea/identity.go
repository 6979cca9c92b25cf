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
)

// identity is what makes a restarted agent the same one, to controllers and to holders of its signed URLs.
type identity struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Key    string `json:"signing_key"`
}

func loadIdentity(dir string, log *slog.Logger) (identity, error) {
	path := filepath.Join(dir, "agent.json")
	var saved identity
	switch err := readState(path, &saved); {
	case errors.Is(err, errNewerFormat):
		return saved, err
	case err == nil && uuid.Validate(saved.ID) == nil && saved.Key != "":
		return saved, nil
	case !errors.Is(err, fs.ErrNotExist):
		log.Warn("the agent's identity is damaged; it takes a new one", "file", path)
	}
	fresh := identity{Format: stateFormat, ID: uuid.NewString(), Key: rand.Text() + rand.Text()}
	text, err := json.Marshal(fresh)
	if err == nil {
		err = renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(dir))
	}
	if err != nil {
		return fresh, fmt.Errorf("save the agent's identity: %w", err)
	}
	return fresh, nil
}
