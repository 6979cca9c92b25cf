package server

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/pflag"
)

// unitSettings is the EnvironmentFile of the systemd units.
const unitSettings = "/etc/default/dea"

// defaultDataDir is the units' folder, so that a command typed on their machine is about their platform.
func defaultDataDir() string {
	dir := "/var/lib/dea"
	if text, err := os.ReadFile(unitSettings); err == nil {
		dir = cmp.Or(dataDirIn(text), dir)
	}
	return dir
}

// dataDirIn gives the last value of DEA_DATA, as systemd does.
func dataDirIn(settings []byte) (dir string) {
	for _, line := range regexp.MustCompile(`(?m)^[ \t]*DEA_DATA[ \t]*=[ \t]*["']?(.*?)["']?[ \t\r]*$`).FindAllSubmatch(settings, -1) {
		dir = string(line[1])
	}
	return dir
}

// configuredDataDir is "" unless DEA_CONFIG is the client.json in a data folder.
func configuredDataDir() string {
	file := os.Getenv("DEA_CONFIG")
	if file == "" || !hasStacks(filepath.Dir(file)) {
		return ""
	}
	return filepath.Dir(file)
}

// hasStacks is true once an agent has run in a folder, or a stack has been added to it.
func hasStacks(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "stacks", "trees"))
	return err == nil
}

// addDataFlag is for commands that work on an install's files. Its default follows DEA_CONFIG, as the client's commands do.
func addDataFlag(flags *pflag.FlagSet) *string {
	return flags.String("data", cmp.Or(configuredDataDir(), defaultDataDir()), "the data `folder` of dea up, or the base_dir of dea agent")
}
