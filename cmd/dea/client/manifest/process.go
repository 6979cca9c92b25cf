package manifest

import (
	"strconv"
	"strings"

	"dea/internal/api"
)

// processes lays each listed type over what the app's own keys gave it.
func (r *appReader) processes(list entry) error {
	items, err := r.items(list)
	if err != nil {
		return err
	}
	lines := map[string]int{}
	for _, item := range items {
		entries, err := r.settings(item, "a process")
		if err != nil {
			return err
		}
		kind := byName(entries)["type"]
		switch {
		case kind == nil || isNull(kind) || kind.Value == "":
			return r.errorf(item, `this process has no type, such as "type: worker"`)
		case lines[kind.Value] != 0:
			return r.errorf(item, "the process %q is already on line %d; keep one", kind.Value, lines[kind.Value])
		}
		lines[kind.Value] = item.Line
		settings := r.Push.Processes[kind.Value]
		for _, e := range entries {
			if e.name() == "type" {
				continue
			}
			if err := r.processKey(e, &settings); err != nil {
				return err
			}
		}
		r.Push.Processes[kind.Value] = settings
	}
	return nil
}

func (r *appReader) processKey(e entry, to *api.ProcessSettings) (err error) {
	switch e.name() {
	case "command":
		var command string
		command, err = r.text(e)
		to.Command = Command(command)
	case "instances":
		to.Instances, err = r.number(e, 0)
	case "memory":
		to.MemoryMB, err = r.size(e)
	case "disk_quota", "disk-quota":
		to.DiskMB, err = r.size(e)
	case "timeout":
		to.Timeout, err = r.number(e, 1)
	case "health-check-type":
		if to.HealthCheck, err = HealthCheckType(e.value.Value); err != nil {
			err = r.errorf(e.key, "%w", err)
		}
	case "health-check-http-endpoint":
		if to.Endpoint = &e.value.Value; !strings.HasPrefix(e.value.Value, "/") {
			err = r.errorf(e.key, "%s must be a path that begins with /", e.name())
		}
	case "health-check-invocation-timeout":
		to.InvocationTimeout, err = r.number(e, 1)
	case "health-check-interval":
		to.Interval, err = r.number(e, 1)
	default:
		r.ignore(e, notActedOn)
	}
	return err
}

func (r *appReader) number(e entry, least int) (*int, error) {
	n, err := strconv.ParseInt(e.value.Value, 10, 32)
	if err != nil || int(n) < least {
		return nil, r.errorf(e.key, "%s is %q; it must be a whole number, %d or more", e.name(), e.value.Value, least)
	}
	return new(int(n)), nil
}

func (r *appReader) size(e entry) (*int, error) {
	mb, err := Megabytes(e.value.Value)
	if err != nil {
		return nil, r.errorf(e.key, "%s: %w", e.name(), err)
	}
	return &mb, nil
}
