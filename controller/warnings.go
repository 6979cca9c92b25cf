package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"dea/controller/scheduler"
	"dea/internal/protocol"
)

// warningsInterval is how often a rollout that waits asks what its instances lack.
const warningsInterval = 3 * time.Second

// tellWarnings sends on what the nodes say of starting instances, unless it is among told, and adds it there.
// Instances of one process type mostly lack the same, so one of each is asked.
func (op *operation) tellWarnings(instances []scheduler.Instance, told map[string]bool) {
	instances = slices.DeleteFunc(slices.Clone(instances), func(in scheduler.Instance) bool {
		return in.ID == "" || in.State != string(protocol.Starting) || in.Reason != ""
	})
	names := map[string]string{}
	for _, in := range slices.CompactFunc(instances, func(a, b scheduler.Instance) bool { return a.Process == b.Process }) {
		names[in.ID] = fmt.Sprintf("%s.%d", in.Process, in.Index)
	}
	ctx, cancel := context.WithTimeout(op.ctx, time.Second)
	defer cancel()
	for _, found := range op.find(ctx, protocol.FindDroplet{Filter: protocol.Filter{App: op.app.id, Instances: slices.Collect(maps.Keys(names))}}, len(names)) {
		if warnings := strings.Join(found.Warnings, "; "); warnings != "" && !told[warnings] {
			told[warnings] = true
			op.out.stepf("%s is not healthy yet: %.1000s", names[found.ID], warnings)
		}
	}
}
