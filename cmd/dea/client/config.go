package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"dea/cmd/dea/client/textfile"
	"dea/internal/api"
)

func configPath() (string, error) {
	if path := os.Getenv("DEA_CONFIG"); path != "" {
		return path, nil
	}
	folder, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("%w; set DEA_CONFIG to the platform's client.json", err)
	}
	return filepath.Join(folder, "dea", "client.json"), nil
}

func readConfig(path string) (config api.Config, err error) {
	text, err := textfile.ReadFile(path)
	if err == nil {
		err = json.Unmarshal([]byte(text), &config)
	}
	return config, err
}

func connect() (*api.Client, error) {
	path, err := configPath()
	if err != nil {
		return nil, err
	}
	config, err := readConfig(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist; start a platform with dea up, use another with dea login, or set DEA_CONFIG to its client.json", path)
	}
	var client *api.Client
	if err == nil {
		client, err = api.NewClient(config)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; run dea login, or use your own copy of client.json from the platform's data folder", path, err)
	}
	return client, nil
}
