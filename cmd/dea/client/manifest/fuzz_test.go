package manifest

import (
	"strings"
	"testing"
)

func FuzzManifest(f *testing.F) {
	for _, seed := range []string{
		"applications:\n- name: a\n  memory: 1G\n  instances: ((n))\n  env: {A: b, N: 1.0}\n  routes:\n  - route: a.test/x\n    protocol: http2\n",
		"base: &b {disk_quota: 512M, buildpacks: [go]}\napplications:\n- <<: *b\n  name: ((name))\n  processes:\n  - {type: worker, command: x, health-check-type: http}\n",
		"a: &a [*a]\napplications: *a", "applications:\n- &x {<<: *x}", "\xff\xfea\x00", "version: 1\n---\nb",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path := save(t, "manifest.yml", text)
		m, err := Load(path, Vars{Values: map[string]string{"n": "2", "name": "shop"}})
		switch {
		case err != nil && !strings.Contains(err.Error(), "manifest.yml"):
			t.Fatalf("the error does not name the file: %v", err)
		case err == nil && len(m.Apps) == 0:
			t.Fatal("a manifest with no app was taken")
		}
	})
}
