package dashboard

import (
	"testing"
	"testing/synctest"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

func TestHistoryIsSummedAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		usage := &protocol.Usage{CPU: 0.25, Memory: 100}
		app := api.App{ID: "shop", Instances: []api.Instance{
			{Process: "web", State: "RUNNING", Usage: usage}, {Process: "web", State: "RUNNING", Usage: usage},
			{Process: "web", State: "CRASHED"}, {Process: "worker", State: "RUNNING", Usage: usage},
		}}
		var h History
		for range 2 * kept / time.Second {
			time.Sleep(time.Second)
			h.Add(app)
		}
		h.Expire()
		series := h.Of("shop")
		if len(series) != 2 || series[0].Process != "web" {
			t.Fatalf("got %d series", len(series))
		}
		web := series[0].Samples
		if want := int(kept / step); len(web) < want || len(web) > want+2 {
			t.Errorf("%d samples are kept, want about %d", len(web), want)
		}
		if last := web[len(web)-1]; last.CPU != 0.5 || last.Memory != 200 || time.Since(last.Time) != 0 {
			t.Errorf("the last sample is %+v", last)
		}

		stopped := api.App{ID: "shop"}
		for range 10 {
			time.Sleep(step)
			h.Add(stopped)
		}
		if after := h.Of("shop")[0].Samples; len(after) > len(web)+2 || used(after[len(after)-1]) {
			t.Errorf("a stop added %d samples, the last being %+v", len(after)-len(web), after[len(after)-1])
		}
		time.Sleep(kept)
		h.Add(stopped)
		if h.Expire(); len(h.apps) != 0 {
			t.Error("an app that no longer runs is still held")
		}
	})
}
