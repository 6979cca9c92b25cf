package e2e

import (
	"sync"
	"testing"

	"dea/internal/testbed"
)

func TestEveryFailureSaysWhyAndWhatToDo(t *testing.T) {
	asDeveloper(t, "instance: {nproc_limit: 40}", func(t *testing.T, d developer) {
		failures := map[string]struct {
			flags []string
			says  []string
		}{
			"memory":      {[]string{"-c", `perl -e '$x .= "x" x 1e6 while 1'`}, []string{"limit of 64 MB; give it more with -m"}},
			"disk":        {[]string{"-k", "16M", "-c", "head -c 30M /dev/zero >big 2>/dev/null"}, []string{"disk of 16 MB was full; give it more with -k"}},
			"processes":   {[]string{"-c", `perl -e 'while (1) { $pid = fork // exit 3; sleep 100 unless $pid }'`}, []string{"limit of 40 processes"}},
			"descriptors": {[]string{"-c", `perl -e 'while (1) { open my $f, "<", "/dev/null" or die $!; push @all, $f }'`}, []string{"limit of 16384 open files"}},
			"refused":     {[]string{"-c", ": </dev/tcp/host.dea.internal/5432"}, []string{"crashed: .*dea egress allow refused --address 127.0.0.1:5432"}},
			"ends":        {[]string{"-c", "perl probe.pl 60 &"}, []string{"status 0; .*in the foreground"}},
			"typo":        {[]string{"-c", "pearl probe.pl"}, []string{"status 127; .*not found"}},
			"port":        {[]string{"-t", "3", "-c", "PORT=3000 perl probe.pl"}, []string{`listens on 0.0.0.0:3000, and must listen on 0.0.0.0:\$PORT`}},
			"probe":       {[]string{"-t", "3", "-u", "http", "-c", "touch sick; perl probe.pl"}, []string{"GET / answered 500, not 200; .*--endpoint"}},
		}
		var pushing sync.WaitGroup
		for name, failure := range failures {
			pushing.Go(func() {
				cmd := d.Command(append([]string{"push", name, "-m", "64M", "-p", d.dir}, failure.flags...)...)
				said, _ := cmd.CombinedOutput() // the words tell that it failed
				d.sees(string(said), failure.says...)
			})
		}
		// The cause is told while the push waits, long before its time is up.
		waiting := d.Command("push", "loopback", "-m", "64M", "-p", d.dir, "-t", "600", "-c", "perl probe.pl 0 127.0.0.1")
		var progress lockedText
		waiting.Stderr = &progress
		testbed.Must(t, waiting.Start())
		progress.await(t, "web.0 is not healthy yet: the app listens on 127.0.0.1:8080, and must")
		d.sees(d.runs("app", "loopback").Stdout, "listens on 127.0.0.1:8080")
		d.runs("stop", "loopback")
		d.ends(waiting, 1)
		pushing.Wait()
		d.sees(d.runs("app", "disk").Stdout+d.runs("logs", "processes").Stdout, "disk of 16 MB was full", "limit of 40 processes")
		d.sees(d.fails(1, "env", "set", "typo", "DATABASE_URL=postgres://u:p@localhost/db"), "DATABASE_URL names localhost.*dea service create")
	})
}
