package dea

import (
	"bytes"
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"dea/dea/instance"
	"dea/internal/bus"
	"dea/internal/metrics"
	"dea/internal/protocol"
)

// agentMetrics are read from the agent's own state at a scrape, so they cost a start nothing.
type agentMetrics struct {
	*metrics.Set
	exits *prometheus.CounterVec
}

func newAgentMetrics(a *Agent) agentMetrics {
	set := metrics.NewSet("agent")
	states := []protocol.State{protocol.Starting, protocol.Running, protocol.Evacuating, protocol.Stopping, protocol.Crashed}
	metrics.Tally(set, "instances", "Instances, by state.", "state", states, func(into map[protocol.State]int) {
		for _, record := range a.instances.records() {
			into[record.State]++
		}
	})
	set.Gauge("pool_ready", "Containers that wait in the pool.", a.node.Containers.Ready)
	set.Gauge("pool_size", "Containers in a full pool.", func() int { return a.config.PoolSize })
	set.Gauge("memory_capacity_bytes", "Memory that may be reserved.", func() int { return a.capacity.total().memoryMB * protocol.MB })
	set.Gauge("memory_free_bytes", "Memory that is not reserved.", func() int { return a.capacity.free().memoryMB * protocol.MB })
	set.Gauge("disk_capacity_bytes", "Disk that may be reserved.", func() int { return a.capacity.total().diskMB * protocol.MB })
	set.Gauge("disk_free_bytes", "Disk that is not reserved.", func() int { return a.capacity.free().diskMB * protocol.MB })
	set.Gauge("finished_logs_waiting", "Finished logs that no controller has taken yet.", a.collector.waiting)
	set.Flag("nats_connected", "1 while NATS is connected.", a.config.Bus.IsConnected)
	return agentMetrics{set, set.Counters("exits_total", "Instances that have ended or been told to, by reason.", "reason")}
}

func (a *Agent) countExit(_ *instance.Instance, change instance.Change) {
	if change.Before.Ending == nil && change.After.Ending != nil {
		a.metrics.exits.WithLabelValues(string(change.After.Ending.Reason)).Inc()
	}
}

// serveMetrics has a subscription of its own, so that no start waits behind a scrape.
func (a *Agent) serveMetrics(ctx context.Context) error {
	subscription, err := bus.Subscribe(a.config.Bus, protocol.SubjectMetrics(a.ID()), func(_ protocol.Empty, reply string) {
		var text bytes.Buffer
		err := a.metrics.WriteText(&text)
		if err == nil && reply != "" {
			err = a.config.Bus.Publish(reply, text.Bytes())
		}
		if err != nil {
			a.config.Log.Error("metrics not sent", "error", err)
		}
	})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() }) // fails only on a closed connection
	}
	return err
}
