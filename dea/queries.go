package dea

import (
	"time"

	"dea/dea/instance"
	"dea/directory"
	"dea/internal/protocol"
	"dea/internal/version"
)

func (a *Agent) onFindDroplet(request protocol.FindDroplet, reply string) {
	for _, in := range a.instances.matching(request.Filter) {
		record := in.Record()
		found := protocol.FoundDroplet{
			Agent: a.ID(), InstanceStatus: record.Status(), Staged: "/" + record.ID,
			FileURI: a.directory.FileURI(), Credentials: a.directory.Credentials(),
		}
		if record.Live() {
			found.Warnings = in.Warnings()
		}
		if request.Path != nil {
			found.FileURIv2 = a.directory.InstanceURL(record.ID, *request.Path)
		}
		if request.IncludeStats && record.Routed() {
			found.Stats = &protocol.Stats{
				Name: record.Name, URIs: listed(record.URIs), Host: a.config.LocalIP.String(), Port: record.Port,
				Uptime:      int64(time.Since(record.Began).Seconds()),
				MemoryQuota: int64(record.Limits.MemoryMB) * protocol.MB, DiskQuota: int64(record.Limits.DiskMB) * protocol.MB,
				FDQuota: record.Limits.FDs, Usage: in.Usage(),
			}
		}
		a.config.Bus.Send(reply, found)
	}
}

// listed makes an empty list [] in JSON, where old peers would choke on null.
func listed[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

func (a *Agent) hello() protocol.Hello {
	return protocol.Hello{ID: a.ID(), IP: a.config.LocalIP.String(), Port: int(a.directory.V1Port()), Version: version.Current}
}

func (a *Agent) onStatus(reply string) {
	var used int64
	for _, in := range a.instances.all() {
		if in.Record().Live() {
			used += in.Usage().Memory
		}
	}
	a.config.Bus.Send(reply, protocol.Status{
		Hello: a.hello(), MaxMemoryMB: float64(a.capacity.total().memoryMB),
		ReservedMemoryMB: a.capacity.total().memoryMB - a.capacity.free().memoryMB, UsedMemoryMB: int(used / protocol.MB),
	})
}

func (a *Agent) onDropletStatus(reply string) {
	for _, record := range a.instances.records() {
		if record.State == protocol.Starting || record.State == protocol.Running {
			a.config.Bus.Send(reply, protocol.DropletStatus{Name: record.Name, URIs: listed(record.URIs)})
		}
	}
}

func (a *Agent) onDiscover(request protocol.Discover, reply string) {
	free := a.announcer.offered()
	if a.announcer.saidGoodbye() || free.lacks(resources{request.Limits.MemoryMB, request.Limits.DiskMB}) != "" {
		return
	}
	delay := discoverDelay(appCounts(a.instances.records())[request.App], a.capacity.total().memoryMB-free.memoryMB, a.capacity.total().memoryMB)
	time.AfterFunc(delay, func() { a.config.Bus.Send(reply, a.hello()) })
}

// discoverDelay lets the best-placed agent answer first.
func discoverDelay(instancesOfApp, reservedMB, capacityMB int) time.Duration {
	return time.Duration(min(250, 10*instancesOfApp+100*reservedMB/max(capacityMB, 1))) * time.Millisecond
}

// appCounts leaves out crashes, which would make a node look busier with an app than it is.
func appCounts(records []*instance.Record) map[protocol.AppID]int {
	counts := map[protocol.AppID]int{}
	for _, record := range records {
		if record.Live() || record.State == protocol.Stopping {
			counts[record.App]++
		}
	}
	return counts
}

func (a *Agent) instanceFiles(id string) (directory.Tree, error) {
	in := a.instances.get(id)
	if in == nil {
		return directory.Tree{}, directory.ErrUnknown
	}
	box, quiet := in.Files()
	if box == nil {
		return directory.Tree{}, directory.ErrUnavailable
	}
	return directory.Tree{Root: box.Home(), Logs: box.Logs(), Done: quiet}, nil
}

func (a *Agent) taskFiles(id string) (directory.Tree, error) {
	logs, done, ok := a.stager.Log(id)
	if !ok {
		return directory.Tree{}, directory.ErrUnknown
	}
	return directory.Tree{Logs: logs, Done: done}, nil
}
