package chaos

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// process is one in a container, as the kernel knows it.
type process struct {
	pid  int
	args []string
	env  map[string]string
}

func (m *machine) processes() (found []process) {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		read := func(name string) string {
			content, _ := os.ReadFile(filepath.Join(folder, name)) // it may have just ended
			return strings.TrimSuffix(string(content), "\x00")
		}
		if !strings.Contains(read("cgroup"), "/dea-"+m.install.ID+"/") || read("cmdline") == "" {
			continue
		}
		p := process{args: strings.Split(read("cmdline"), "\x00"), env: map[string]string{}}
		p.pid, _ = strconv.Atoi(filepath.Base(folder))
		for variable := range strings.SplitSeq(read("environ"), "\x00") {
			name, value, _ := strings.Cut(variable, "=")
			p.env[name] = value
		}
		found = append(found, p)
	}
	return found
}

// holdings counts each kind of thing that a machine could leak.
type holdings map[string]int

const holdingsScript = `set +e; data=$1 id=$2 pid=$3
	count() { echo "$1 $(grep -c .)"; }
	find /sys/fs/cgroup -mindepth 2 -path "*/dea-$id/*" -type d -printf '%f\n' | sort -u | count cgroup
	ip -o link show type veth | grep -v eth0@ | count veth
	grep -s "^$data/" /sys/block/loop*/loop/backing_file | count loop
	nft -t list ruleset | count rule
	nft list map ip "dea-$id" ports | grep -oE '[0-9]+ : ' | count port
	count mount </proc/self/mountinfo
	{ ls "$data"/dea-node/{logs,instances} "/run/dea/$id"/{slots,instances}; ls -d "$data"/dea-node/droplets/scratch-*; } 2>/dev/null | grep -v ':$' | count file
	ls "/proc/$pid/fd" | count descriptor
	curl -sf --noproxy '*' "$4" | awk '$1 == "go_goroutines" { print "goroutine", $2 }'`

func (m *machine) holdings() (holdings, error) {
	metrics, err := url.Parse(m.clientConfig().Registry)
	if err != nil {
		return nil, err
	}
	metrics.Path = "/metrics"
	output, err := m.shell(holdingsScript, m.DataDir, m.install.ID, strconv.Itoa(m.Cmd.Process.Pid), metrics.String())
	held := holdings{}
	for line := range strings.Lines(output) {
		var kind string
		var count int
		if _, err := fmt.Sscan(line, &kind, &count); err != nil {
			return nil, fmt.Errorf("on %s: %s", m.Name, line)
		}
		held[kind] = count
	}
	for _, p := range m.processes() {
		if strings.HasSuffix(p.args[0], "dea-init") {
			held["container"]++
		}
	}
	if err == nil && held["goroutine"] == 0 {
		err = fmt.Errorf("%s serves no metrics", m.Name)
	}
	return held, err
}

// allowance is how many of a kind a container may have, and how far a machine's own may vary, as it does with what it leads.
var allowance = map[string]struct{ each, slack int }{
	"container": {1, 0}, "cgroup": {1, 0}, "veth": {1, 0}, "loop": {1, 0}, "port": {1, 0}, "mount": {0, 0}, "rule": {0, 0},
	"file": {4, 0}, "descriptor": {6, 40}, "goroutine": {6, 80},
}

// leaks compares with the machine when it was idle.
func (m *machine) leaks(containers int) (found []error) {
	held, err := m.holdings()
	if err != nil {
		return []error{err}
	}
	for kind, allowed := range allowance {
		if limit := m.idle[kind] + allowed.each*containers + allowed.slack; held[kind] > limit {
			found = append(found, fmt.Errorf("leaked %s: %s has %d, and needs at most %d for %d containers", kind, m.Name, held[kind], limit, containers))
		}
	}
	return found
}
