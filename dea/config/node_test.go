package config

import (
	"strings"
	"testing"
	"time"

	"dea/internal/protocol"
)

func TestANodesNameLabelsAndHealth(t *testing.T) {
	want := Default()
	want.Name, want.Labels = "node-2", protocol.Labels{"disk": "ssd", "rack": "010", "gpu": "true"}
	want.Health = Health{Script: "/bin/true", Interval: 2 * time.Minute, Timeout: 5 * time.Second, MinFreeDiskMB: 4096}
	expectLoad(t, save(t, `name: node-2
labels: {disk: ssd, rack: 010, gpu: true}
health: {script: /bin/true, interval: 2m, timeout: 5, min_free_disk_mb: 4096}`), want)

	for content, want := range map[string]string{
		"name: my node":                 "line 1: name: a node's name has",
		"labels: [ssd]":                 "line 1: labels: expected lines of the form",
		"labels:\n  gpu:":               `"gpu=" is not a label`,
		"labels: {zone: north}":         "labels.zone: every node has this label",
		"health: {script: /etc/passwd}": "health.script: permission denied; give the path of an executable file",
	} {
		if _, _, err := Load(save(t, content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}
