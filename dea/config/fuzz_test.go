package config

import (
	"os"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func FuzzLoad(f *testing.F) {
	for _, era := range []string{"2013", "2017"} {
		text, err := os.ReadFile("testdata/" + era + ".yml")
		testbed.Must(f, err)
		f.Add(string(text))
	}
	f.Add("resources: &a {<<: *a}")
	f.Add("intervals: {heartbeat: 1e30, advertise: .nan}\npool_size: 0x10")
	f.Fuzz(func(t *testing.T, text string) {
		cfg, _, err := Load(save(t, text))
		switch {
		case err != nil && !strings.Contains(err.Error(), "dea.yml"):
			t.Fatalf("the error does not name the file: %v", err)
		case err == nil && (cfg.PoolSize < 0 || cfg.Intervals.Heartbeat <= 0 || cfg.Intervals.Advertise <= 0):
			t.Fatalf("it gave %+v", cfg)
		}
	})
}
