package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"dea/internal/api"
	"dea/internal/testbed"
)

// server answers with the name and the version in its own droplet. Its arguments are for the process list.
const server = `use IO::Socket::INET;
open my $file, '<', 'self'; my $self = <$file>;
$SIG{PIPE} = 'IGNORE';
my $server = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Listen => 128, ReuseAddr => 1) or die "listen: $!";
while (my $client = $server->accept) {
	eval {
		local $SIG{ALRM} = sub { die }; alarm 1;
		while (<$client>) { last if /^\r?$/ }
		print $client "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: " . length($self) . "\r\n\r\n$self";
	};
	alarm 0;
}`

// wish is what an app has been told to be. The zero value is an app that does not exist, or has never had a release.
type wish struct {
	version, count int
	stopped        bool
}

func (w wish) instances() int {
	if w.stopped {
		return 0
	}
	return w.count
}

// app has two possible wishes after a change that was not acknowledged: it is made whole, or not at all.
type app struct {
	name     string
	possible []wish
	pushes   int
	releases map[int]int // the version of each release that has been seen to serve
	touched  bool        // in this round
}

// change is a client command, and the wish that it leads to.
type change struct {
	args []string
	to   wish
}

func (b *bed) push(a *app, self string, count int) change {
	a.pushes++
	// Large enough that a download can be cut, and unlike any other, so that there is one.
	padding := make([]byte, 200<<10)
	var seed [32]byte
	copy(seed[:], fmt.Sprint(a.name, a.pushes))
	_, _ = rand.NewChaCha8(seed).Read(padding) // it never fails
	dir := testbed.Folder(b.t, map[string]string{
		"server.pl": server, "padding": string(padding), "self": fmt.Sprint(self, " ", a.pushes),
		"Procfile": fmt.Sprintf("web: perl server.pl %s %d", a.name, a.pushes),
	})
	return change{[]string{"push", a.name, "-p", dir, "-m", fmt.Sprint(instanceMB, "M"), "-i", strconv.Itoa(count)}, wish{a.pushes, count, false}}
}

func (b *bed) chooseChange(random *rand.Rand, a *app) change {
	now, count, roll := a.possible[0], 1+random.IntN(3), random.IntN(10)
	switch {
	case now.version == 0 || roll < 3:
	case roll < 6:
		return change{[]string{"scale", a.name, "-i", strconv.Itoa(count)}, wish{now.version, count, now.stopped}}
	case roll < 7:
		return change{[]string{"delete", a.name, "-f"}, wish{}}
	case now.stopped:
		return change{[]string{"start", a.name}, wish{now.version, now.count, false}}
	case roll < 8:
		return change{[]string{"stop", a.name}, wish{now.version, now.count, true}}
	default:
		kept, _ := ask[[]api.Release](b.machines[0], "releases", a.name) // with none, it is a push
		for _, release := range kept {
			if version := a.releases[release.Number]; release.State == api.ReleaseSuperseded && version != 0 {
				return change{[]string{"rollback", a.name, strconv.Itoa(release.Number)}, wish{version, now.count, false}}
			}
		}
	}
	return b.push(a, a.name, count)
}

// apply says whether the change was acknowledged.
func (b *bed) apply(through *machine, a *app, c change) bool {
	a.touched = true
	// A command may fail during a fault, but must not hang.
	limit := strconv.Itoa(int(3 * testbed.Patience / time.Second))
	outcome := testbed.Finish(b.t, through.Program("timeout", append([]string{limit, testbed.Binary(b.t, "dea")}, c.args...)...))
	said := strings.Split(strings.TrimSpace(outcome.Stderr), "\n")
	b.logf("on %s, %s %s to %+v: status %d, %s", through.Name, c.args[0], a.name, c.to, outcome.Status, said[len(said)-1])
	switch outcome.Status {
	case 0:
		a.possible = []wish{c.to}
	case 1:
		a.possible = append(a.possible, c.to)
	default:
		b.t.Errorf("%s ended with %+v", c.args, outcome)
	}
	return outcome.Status == 0
}

func (b *bed) logf(format string, args ...any) {
	b.t.Log(time.Now().UTC().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// startLoad asks every router for every app. A request may fail, but an answer must be that app's.
func (b *bed) startLoad() (end func()) {
	ctx, cancel := context.WithCancel(b.t.Context())
	var clients sync.WaitGroup
	for _, m := range b.machines {
		clients.Go(func() {
			for turn := 0; ctx.Err() == nil; turn++ {
				_ = b.request(ctx, m, b.apps[turn%len(b.apps)].name)
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

// request gives the page, or else what went wrong.
func (b *bed) request(ctx context.Context, m *machine, name string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	status, page, err := m.Fetch(ctx, name, "")
	if status != http.StatusOK || err != nil {
		return fmt.Sprintf("%d %q %v", status, page, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requests++
	if answer := fmt.Sprintf("%s answered for %s with %q", m.Name, name, page); !strings.HasPrefix(page, name+" ") && !slices.Contains(b.misled, answer) {
		b.misled = append(b.misled, answer)
	}
	return page
}
