package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"dea/internal/api"
)

// running is an instance's process.
type running struct {
	app            string
	version, index int
	id             string
	machine        *machine
}

// sight is what the platform says, and what the kernel does.
type sight struct {
	apps    []api.App
	nodes   []api.Node
	running []running
}

// look fails while the cluster is not whole.
func (b *bed) look() (s sight, err error) {
	for _, m := range b.machines {
		if s.nodes, err = ask[[]api.Node](m, "nodes"); err != nil {
			return s, err
		}
	}
	if len(s.nodes) != len(b.machines) || slices.ContainsFunc(s.nodes, func(n api.Node) bool { return n.State != api.NodeReady }) {
		return s, fmt.Errorf("not every node is ready: %+v", s.nodes)
	}
	names, err := ask[[]struct{ Name string }](b.machines[0], "apps")
	if err != nil {
		return s, err
	}
	for _, listed := range names {
		app, err := ask[api.App](b.machines[0], "app", listed.Name)
		if err != nil {
			return s, err
		}
		if app.State == api.AppDeploying {
			return s, fmt.Errorf("%s is deploying: %+v", app.Name, app.Instances)
		}
		s.apps = append(s.apps, app)
	}
	for _, m := range b.machines {
		for _, p := range m.processes() {
			if len(p.args) == 4 && p.args[1] == "server.pl" {
				r := running{app: p.args[2], id: p.env["CF_INSTANCE_GUID"], machine: m}
				r.version, _ = strconv.Atoi(p.args[3])
				r.index, _ = strconv.Atoi(p.env["CF_INSTANCE_INDEX"])
				s.running = append(s.running, r)
			}
		}
	}
	return s, nil
}

func (s sight) wishOf(name string) (w wish, release int) {
	at := slices.IndexFunc(s.apps, func(a api.App) bool { return a.Name == name })
	if at < 0 || s.apps[at].Release == 0 {
		return wish{}, 0
	}
	web := s.apps[at].Processes[0]
	w.version, _ = strconv.Atoi(web.Command[strings.LastIndex(web.Command, " ")+1:])
	w.count, w.stopped = web.Instances, s.apps[at].State == api.AppStopped
	return w, s.apps[at].Release
}

// check gives every promise that is broken now. before is the end of the last round, and struck this one's machine.
func (b *bed) check(before sight, struck *machine) (sight, error) {
	s, err := b.look()
	if err != nil {
		return s, err
	}
	var broken []error
	for _, a := range b.apps {
		broken = append(broken, b.checkApp(s, a)...)
		for _, was := range before.running {
			if was.app == a.name && !a.touched && was.machine != struck && !slices.Contains(s.running, was) {
				broken = append(broken, fmt.Errorf("restarted: %s %d on %s was not touched", a.name, was.index, was.machine.Name))
			}
		}
	}
	for _, m := range b.machines {
		broken = append(broken, s.checkMachine(m)...)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, answer := range b.misled {
		broken = append(broken, fmt.Errorf("wrong app: %s", answer))
	}
	return s, errors.Join(broken...)
}

func (b *bed) checkApp(s sight, a *app) (broken []error) {
	w, _ := s.wishOf(a.name)
	if !slices.Contains(a.possible, w) {
		broken = append(broken, fmt.Errorf("lost change: %s is %+v, and should be one of %+v", a.name, w, a.possible))
	}
	var got, want []string
	for _, r := range s.running {
		if r.app == a.name {
			got = append(got, fmt.Sprintf("%d of version %d", r.index, r.version))
		}
	}
	for index := range w.instances() {
		want = append(want, fmt.Sprintf("%d of version %d", index, w.version))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		broken = append(broken, fmt.Errorf("not once each: %s runs %q, and should run %q", a.name, got, want))
	}
	for _, m := range b.machines {
		if page := b.request(b.t.Context(), m, a.name); w.instances() > 0 && page != fmt.Sprint(a.name, " ", w.version) {
			broken = append(broken, fmt.Errorf("not served: %s answers for %s with %s", m.Name, a.name, page))
		}
	}
	return broken
}

func (s sight) checkMachine(m *machine) (broken []error) {
	node := s.nodes[slices.IndexFunc(s.nodes, func(n api.Node) bool { return n.Name == m.Name })]
	instances, crashes := 0, 0
	for _, r := range s.running {
		if r.machine == m {
			instances++
		}
	}
	// A crash keeps its container, for its files.
	for _, app := range s.apps {
		for _, in := range slices.Concat(app.Instances, app.Crashes) {
			if in.Node == node.ID && in.State == "CRASHED" {
				crashes++
			}
		}
	}
	if reserved := *node.MemoryMB - node.FreeMemoryMB; reserved != instances*instanceMB {
		broken = append(broken, fmt.Errorf("wrong reservation: %s has %d MB for %d instances", m.Name, reserved, instances))
	}
	return append(broken, m.leaks(instances+crashes)...)
}

// accept takes a sight that broke no promise as the truth, from which the next round starts.
func (b *bed) accept(s sight) {
	for _, a := range b.apps {
		w, release := s.wishOf(a.name)
		if a.possible, a.touched = []wish{w}, false; release == 0 {
			a.releases = map[int]int{}
		} else {
			a.releases[release] = w.version
		}
	}
}
