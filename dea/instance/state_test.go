package instance

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"dea/internal/protocol"
)

func TestEveryPairOfStates(t *testing.T) {
	legal := strings.Fields(`
		BORN>STARTING BORN>RESUMING BORN>CRASHED
		RESUMING>STARTING RESUMING>RUNNING RESUMING>EVACUATING RESUMING>STOPPING RESUMING>CRASHED
		STARTING>RUNNING STARTING>EVACUATING STARTING>STOPPING STARTING>CRASHED
		RUNNING>EVACUATING RUNNING>STOPPING RUNNING>CRASHED
		EVACUATING>STOPPING EVACUATING>CRASHED
		STOPPING>STOPPED`)
	for _, from := range protocol.States {
		for _, to := range protocol.States {
			var heard []string
			in := newInstance(&Node{Log: slog.Default(), Hooks: []Hook{func(_ *Instance, change Change) {
				heard = append(heard, string(change.Before.State+">"+change.After.State))
			}}}, Record{})
			in.record.Store(&Record{State: from})
			move := string(from + ">" + to)
			err := in.moveTo(to)
			if slices.Contains(legal, move) {
				if err != nil || in.Record().State != to || !slices.Equal(heard, []string{move}) {
					t.Errorf("%s: %v, now %s, hooks heard %v", move, err, in.Record().State, heard)
				}
			} else if !errors.Is(err, ErrTransition) || in.Record().State != from || heard != nil {
				t.Errorf("%s is illegal, yet: %v, now %s, hooks heard %v", move, err, in.Record().State, heard)
			}
		}
	}
}

func TestOnlyCommandsThatAShellWouldNotChangeArePlain(t *testing.T) {
	for command, want := range map[string]bool{
		"./server": true, "node  web.js --port=80 a,b c:d": true, "java -Xmx1g -jar app-1.0.jar": true,
		"MODE=a ./server": false, "./server $PORT": false, "a && b": false, "a; b": false, "a\nb": false, "a\n": false,
		"ls *": false, "ls ~": false, "a 'b c'": false, `a \b`: false, "a #b": false, "a >b": false, "a {b,c}": false, "": false,
	} {
		if plainCommand.MatchString(command) != want {
			t.Errorf("%q: plain should be %t", command, want)
		}
	}
}
