package controller

import (
	"bytes"
	"context"
	"crypto/sha1"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/archive"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
	"dea/internal/transfer"
)

// agent speaks the protocol and runs nothing. An instance does what its command says: "exit N" ends at once with that
// status, "hang" never becomes healthy, and anything else runs. A package with a file "fail" fails to build, and one
// with "block" builds until it is stopped or a token arrives on unblock.
type agent struct {
	t        *testing.T
	id       string
	bus      *bus.Bus
	files    *httptest.Server
	unblock  chan struct{}
	memoryMB int

	mu        sync.Mutex
	serial    int
	instances map[string]*scripted
	logs      map[string]string
	starts    []protocol.Start
	builds    []staged
	stopBuild map[protocol.AppID]context.CancelFunc
	// fewestUp is the least number of running web instances that a stop has left.
	fewestUp int
}

type scripted struct {
	start  protocol.Start
	status protocol.InstanceStatus
}

// staged is what a build was given. A file maps to its content, a link to "-> target" and a folder to "/".
type staged struct {
	request    protocol.StagingRequest
	files      map[string]string
	buildpacks map[string]map[string]string
	cache      string
}

func startAgent(t *testing.T, url, id string, memoryMB int) *agent {
	a := &agent{
		t: t, id: id, bus: testbed.Connect(t, url), memoryMB: memoryMB, unblock: make(chan struct{}), fewestUp: maxInstances,
		instances: map[string]*scripted{}, logs: map[string]string{}, stopBuild: map[protocol.AppID]context.CancelFunc{},
	}
	a.files = httptest.NewServer(http.HandlerFunc(a.serveLog))
	t.Cleanup(a.files.Close)
	handlers := map[string]nats.MsgHandler{
		protocol.SubjectStart(id):        handler(a.bus, a.start),
		protocol.SubjectStop:             handler(a.bus, a.stop),
		protocol.SubjectUpdate:           handler(a.bus, a.update),
		protocol.SubjectFindDroplet:      bus.Handler(a.bus, a.find),
		protocol.SubjectStagingStart(id): bus.Handler(a.bus, a.beginBuild),
		protocol.SubjectStagingStop:      handler(a.bus, func(m protocol.StagingStop) { a.stopBuild[m.App]() }),
		protocol.SubjectLocate:           func(*nats.Msg) { a.advertise() },
		protocol.SubjectHealthManager:    func(*nats.Msg) { a.heartbeat() },
	}
	inbox := make(chan *nats.Msg, 4096)
	for subject := range handlers {
		_, err := a.bus.ChanSubscribe(subject, inbox)
		testbed.Must(t, err)
	}
	a.bus.Send(protocol.SubjectHello, protocol.Hello{ID: id})
	a.advertise()
	a.heartbeat()
	testbed.Must(t, a.bus.Flush())
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for {
			select {
			case <-t.Context().Done():
				return
			case msg := <-inbox:
				a.mu.Lock()
				handlers[msg.Subject](msg)
				a.mu.Unlock()
			}
		}
	})
	return a
}

func (a *agent) advertise() {
	advert := protocol.Advert{ID: a.id, Stacks: []string{"host", "other"}, MemoryMB: float64(a.memoryMB), AppCounts: map[protocol.AppID]int{}}
	for _, in := range a.instances {
		advert.AppCounts[in.start.App]++
		if in.status.State != protocol.Crashed {
			advert.MemoryMB -= float64(in.start.Limits.MemoryMB)
		}
	}
	a.bus.Send(protocol.SubjectAdvertise, advert)
	a.bus.Send(protocol.SubjectStagingAdvertise, advert)
}

func (a *agent) heartbeat() {
	beat := protocol.Heartbeat{Agent: a.id}
	for _, in := range a.instances {
		beat.Instances = append(beat.Instances, in.status)
	}
	a.bus.Send(protocol.SubjectHeartbeat, beat)
}

func (a *agent) start(start protocol.Start) {
	a.serial++
	id := fmt.Sprintf("%s-%d", a.id, a.serial)
	in := &scripted{start: start, status: protocol.InstanceStatus{State: protocol.Starting, Since: protocol.At(time.Now())}}
	in.status.Instance = protocol.Instance{Partition: start.Partition, App: start.App, Version: start.Version, ID: id, Index: *start.Index}
	a.instances[id], a.starts = in, append(a.starts, start)
	a.logs[id+"logs/stdout.log"], a.logs[id+"logs/stderr.log"] = "out of "+start.Command+"\n", "err of "+start.Command+"\n"
	a.heartbeat()
	if text, exits := strings.CutPrefix(start.Command, "exit "); exits {
		status, _ := strconv.Atoi(text)
		a.crashLocked(in, status, "app instance exited")
	} else if start.Command != "hang" {
		in.status.State = protocol.Running
		a.heartbeat()
	}
}

func (a *agent) crash(id, description string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.crashLocked(a.instances[id], 137, description)
}

func (a *agent) crashLocked(in *scripted, status int, description string) {
	in.status.State, in.status.Since = protocol.Crashed, protocol.At(time.Now())
	in.status.ExitStatus, in.status.ExitDescription = &status, description
	a.bus.Send(protocol.SubjectExited, protocol.Exited{
		Instance: in.status.Instance, Agent: a.id, Reason: protocol.ReasonCrashed, Status: status, Description: description,
	})
	a.heartbeat()
}

func (a *agent) stop(stop protocol.Stop) {
	maps.DeleteFunc(a.instances, func(_ string, in *scripted) bool {
		return stop.Matches(in.status.Instance, in.status.State) && (in.status.State != protocol.Crashed || stop.States != nil)
	})
	if stop.States == nil {
		up := 0
		for _, in := range a.instances {
			if in.status.State == protocol.Running && len(in.start.URIs) > 0 {
				up++
			}
		}
		a.fewestUp = min(a.fewestUp, up)
	}
	a.heartbeat()
	a.advertise()
}

func (a *agent) update(update protocol.Update) {
	for _, in := range a.instances {
		if in.start.App == update.App && in.start.Version == update.OnlyVersion {
			in.start.URIs = update.URIs
		}
	}
}

func (a *agent) find(query protocol.FindDroplet, reply string) {
	for id, in := range a.instances {
		if query.Matches(in.status.Instance, in.status.State) {
			found := protocol.FoundDroplet{InstanceStatus: in.status, Stats: &protocol.Stats{Usage: protocol.Usage{Memory: 42}}}
			if query.Path != nil {
				found.FileURIv2 = a.files.URL + "/?log=" + id + *query.Path
			}
			a.bus.Send(reply, found)
		}
	}
}

func (a *agent) serveLog(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	log, found := a.logs[r.FormValue("log")]
	a.mu.Unlock()
	if !found {
		http.NotFound(w, r)
		return
	}
	offset, _ := strconv.Atoi(r.FormValue("tail_offset"))
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(log[offset:]))
}

func (a *agent) beginBuild(request protocol.StagingRequest, inbox string) {
	ctx, cancel := context.WithCancel(a.t.Context())
	a.stopBuild[request.App], a.logs[request.TaskID] = cancel, "building\n"
	a.bus.Send(inbox, protocol.StagingReply{TaskID: request.TaskID, LogURL: new(a.files.URL + "/?log=" + request.TaskID)})
	dir := a.t.TempDir()
	go func() {
		const log = "building\nbuilt\n"
		reply := protocol.StagingReply{TaskID: request.TaskID, Log: new(log), LogSize: int64(len(log))}
		if err := a.build(ctx, request, dir, &reply); err != nil {
			reply.Error = new(err.Error())
		}
		_ = a.bus.Ask(inbox, "", reply) // the test may be over
	}()
}

func (a *agent) build(ctx context.Context, request protocol.StagingRequest, dir string, reply *protocol.StagingReply) (err error) {
	given := staged{request: request, buildpacks: map[string]map[string]string{}}
	if given.files, err = downloadTree(ctx, request.PackageURL); err != nil {
		return err
	}
	for _, buildpack := range request.AdminBuildpacks {
		if given.buildpacks[buildpack.Key], err = downloadTree(ctx, buildpack.URL); err != nil {
			return err
		}
	}
	if request.CacheDownloadURL != "" {
		if given.cache, err = download(ctx, request.CacheDownloadURL); err != nil {
			return err
		}
	}
	a.mu.Lock()
	a.builds = append(a.builds, given)
	a.mu.Unlock()
	if _, blocks := given.files["block"]; blocks {
		select {
		case <-a.unblock:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if cause, fails := given.files["fail"]; fails {
		return fmt.Errorf("%s", cause)
	}
	droplet := "droplet of " + request.TaskID
	reply.SHA1, reply.Processes = new(fmt.Sprintf("%x", sha1.Sum([]byte(droplet)))), map[string]string{}
	reply.Buildpacks = []protocol.BuildpackUsed{{Name: "scripted", Revision: "r1"}}
	for line := range strings.Lines(given.files["Procfile"]) {
		name, command, _ := strings.Cut(strings.TrimSpace(line), ": ")
		reply.Processes[name] = command
	}
	if err := upload(ctx, request.CacheUploadURL, dir, given.cache+"+"); err != nil {
		return err
	}
	return upload(ctx, request.UploadURL, dir, droplet)
}

func download(ctx context.Context, url string) (string, error) {
	var body bytes.Buffer
	err := transfer.Client{}.Download(ctx, url, archive.MaxPacked, func(r io.Reader) error {
		body.Reset()
		_, err := body.ReadFrom(r)
		return err
	})
	return body.String(), err
}

func downloadTree(ctx context.Context, url string) (map[string]string, error) {
	packed, err := download(ctx, url)
	if err != nil {
		return nil, err
	}
	tree := map[string]string{}
	_, err = archive.Walk(ctx, strings.NewReader(packed), archive.Limits{}, func(entry archive.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		tree[entry.Name] = map[archive.Kind]string{archive.File: string(data), archive.Dir: "/", archive.Symlink: "-> " + entry.Link}[entry.Kind]
		return err
	})
	return tree, err
}

func upload(ctx context.Context, url, dir, content string) error {
	path := filepath.Join(dir, "upload")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return transfer.Client{}.Upload(ctx, url, file, "droplet.tgz")
}

// holds lists "command STATE" for every instance, sorted.
func (a *agent) holds() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	var held []string
	for _, in := range a.instances {
		held = append(held, in.start.Command+" "+string(in.status.State))
	}
	slices.Sort(held)
	return held
}

func (a *agent) started() []protocol.Start {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.starts)
}

func (a *agent) built() []staged {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.builds)
}

// routed maps each instance's command to its routes.
func (a *agent) routed() map[string][]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	routes := map[string][]string{}
	for _, in := range a.instances {
		routes[in.start.Command] = in.start.URIs
	}
	return routes
}

func (a *agent) fewestLeftUp() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.fewestUp
}
