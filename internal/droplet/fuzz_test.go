package droplet

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func FuzzDescribe(f *testing.F) {
	f.Add("start_command: &a ./x\nplatform: *a\nbuildpack_path: /b", "state_file: app/../s")
	f.Add(`{"start_command":"\u0000"}`, "state_file: ../s")
	f.Fuzz(func(t *testing.T, info, settings string) {
		home, err := os.OpenRoot(t.TempDir())
		testbed.Must(t, err)
		defer home.Close()
		testbed.Must(t, errors.Join(home.WriteFile(stagingInfoName, []byte(info), 0o600), home.WriteFile("droplet.yaml", []byte(settings), 0o600)))
		d, err := describe(home)
		if err == nil && (strings.ContainsRune(d.StartCommand+d.StateFile, 0) || d.StateFile != "" && !filepath.IsLocal(d.StateFile)) {
			t.Fatalf("it gave %+v", d)
		}
	})
}
