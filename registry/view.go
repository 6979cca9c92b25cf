package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/registry/eureka"
	"dea/registry/internal/listing"
)

const (
	viewBytes    = 512 << 10 // half of NATS's usual max_payload
	viewMetadata = 50        // keys of one instance
)

// answerViews serves the dashboard of a controller on the same store.
func (r *Registry) answerViews(ctx context.Context) error {
	subscription, err := bus.QueueSubscribe(r.cfg.Store, api.SubjectRegistryView, "registry", func(query api.RegistryQuery, reply string) {
		r.cfg.Store.Send(reply, r.view(query.App))
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	_ = subscription.Unsubscribe() // fails only on a closed connection
	return nil
}

// view is what both the registry's own page and the dashboard show.
func (r *Registry) view(app string) api.RegistryView {
	summary := r.table.Summary()
	view := api.RegistryView{Warnings: []string{}, Apps: []api.RegistryApp{}, Instances: []api.RegistryInstance{}}
	switch {
	case !r.warm.Load():
		view.Warnings = append(view.Warnings, "Still loading. Listings are refused until that is done.")
	case r.replica.CutOff():
		view.Warnings = append(view.Warnings, "Cut off from the store. This registry answers alone, and will catch up.")
	}
	if summary.Preserving {
		view.Warnings = append(view.Warnings, "Self-preservation is on: too many instances fell silent together, so expired leases stay.")
	}
	var shown, all int
	if app != "" {
		items := r.table.Instances(strings.ToUpper(app))
		view.Total, view.Instances = len(items), rowsThatFit(items, instanceRow)
		shown, all = len(view.Instances), len(items)
	} else {
		view.Total, view.Apps = summary.Instances, rowsThatFit(slices.Sorted(maps.Keys(summary.Apps)), func(name string) api.RegistryApp {
			n := summary.Apps[name]
			return api.RegistryApp{
				Name: name, Up: n[eureka.Up], Starting: n[eureka.Starting], OutOfService: n[eureka.OutOfService], Down: n[eureka.Down], Unknown: n[eureka.Unknown],
			}
		})
		shown, all = len(view.Apps), len(summary.Apps)
	}
	if shown < all {
		view.Warnings = append(view.Warnings, fmt.Sprintf("Only %d of the %d rows are shown.", shown, all))
	}
	return view
}

func rowsThatFit[Item, Row any](items []Item, rowOf func(Item) Row) []Row {
	rows, room := []Row{}, viewBytes
	for _, item := range items {
		row := rowOf(item)
		encoded, _ := json.Marshal(row) // strings and numbers always encode
		if room -= len(encoded); room < 0 {
			break
		}
		rows = append(rows, row)
	}
	return rows
}

func instanceRow(item *listing.Item) api.RegistryInstance {
	port := item.Port
	if item.SecurePort.Enabled {
		port = item.SecurePort
	}
	row := api.RegistryInstance{
		ID: item.ID, Status: fmt.Sprint(item.Status), Address: net.JoinHostPort(item.HostName, strconv.Itoa(int(port.Number))),
		Renewed: time.UnixMilli(item.Renewed.Load()).UTC(), Metadata: []string{},
	}
	keys := slices.Sorted(maps.Keys(item.Metadata))
	for _, key := range keys[:min(len(keys), viewMetadata)] {
		row.Metadata = append(row.Metadata, fmt.Sprintf("%.200s=%.200s", key, item.Metadata[key]))
	}
	return row
}
