package config

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"time"

	"dea/internal/form"
	"dea/internal/protocol"
)

// Health is how the node decides whether it should get new work.
type Health struct {
	Script            string // a program on the host, or empty
	Interval, Timeout time.Duration
	MinFreeDiskMB     int // 0 lets the disk's size decide
}

func (h *Health) keys() reader {
	return section(keys{
		"script":           hostPath(&h.Script).then(h.checkScript),
		"interval":         seconds(&h.Interval, minInterval),
		"timeout":          seconds(&h.Timeout, minInterval),
		"min_free_disk_mb": positive(&h.MinFreeDiskMB),
	})
}

func (h *Health) checkScript() error {
	if _, err := exec.LookPath(h.Script); h.Script != "" && err != nil {
		return fmt.Errorf("%w; give the path of an executable file", errors.Unwrap(err))
	}
	return nil
}

var nodeNamePattern = form.Of(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func nodeName(to *string) reader {
	return text(to).then(func() error {
		if !nodeNamePattern.MatchString(*to) {
			return errors.New("a node's name has up to 63 letters, digits, dots, hyphens and underscores")
		}
		return nil
	})
}

func labels(to *protocol.Labels) reader {
	return reader(func(v value) error {
		members, err := v.members()
		*to = protocol.Labels{}
		for _, name := range slices.Sorted(maps.Keys(members)) {
			var content string
			if members[name].read(text(&content)); name == protocol.LabelZone {
				members[name].refuse(errors.New("every node has this label; set it with placement_properties.zone"))
			}
			(*to)[name] = content
		}
		return err
	}).then(func() error { return to.Validate() })
}
