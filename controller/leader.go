package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"dea/controller/dashboard"
	"dea/controller/scheduler"
	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	inboxSize       = 1 << 14 // several heartbeats from each of a thousand nodes
	confirmInterval = time.Second
)

// leader is the controller during one term. Its memory mirrors the store, which nobody else can write meanwhile.
type leader struct {
	*Controller
	ctx       context.Context
	term      *store.Term
	install   install
	scheduler *scheduler.Scheduler
	addresses *addressBook
	services  serviceBook
	tokens    tokenBook
	usage     dashboard.History

	// The nodes' subjects share a channel, which keeps each node's messages in order.
	inbox         chan *nats.Msg
	handlers      map[string]nats.MsgHandler
	subscriptions []*nats.Subscription
	stopFeed      func()
	dispatching   sync.Mutex

	wakeSweeper, wakeEvents, wakeRouters chan struct{}

	// writing is held from reading a record until its replacement is stored and in memory. It comes before mu.
	writing sync.Mutex

	mu             sync.Mutex
	apps           map[string]*app // by name
	appsByID       map[protocol.AppID]*app
	routeOwners    map[string]*app
	outside        map[string]outsideRoute
	builds         map[string]*build // by task
	pins           map[*pins]bool
	unsavedEvents  map[*app]bool
	routerInterval time.Duration
}

func newLeader(c *Controller, term *store.Term) (*leader, error) {
	l := &leader{
		Controller: c, ctx: term.Context(), term: term, addresses: newAddressBook(), inbox: make(chan *nats.Msg, inboxSize),
		wakeSweeper: make(chan struct{}, 1), wakeEvents: make(chan struct{}, 1), wakeRouters: make(chan struct{}, 1),
		apps: map[string]*app{}, appsByID: map[protocol.AppID]*app{}, routeOwners: map[string]*app{},
		outside: map[string]outsideRoute{}, builds: map[string]*build{}, pins: map[*pins]bool{},
		unsavedEvents: map[*app]bool{}, routerInterval: defaultRouterInterval,
	}
	if err := l.load(); err != nil {
		return nil, err
	}
	l.handlers = map[string]nats.MsgHandler{
		protocol.SubjectAdvertise:        unlessRegistered(handler(c.bus, l.scheduler.Advert)),
		protocol.SubjectStagingAdvertise: unlessRegistered(handler(c.bus, l.scheduler.StagingAdvert)),
		protocol.SubjectHeartbeat:        unlessRegistered(handler(c.bus, l.scheduler.Heartbeat)),
		protocol.SubjectExited:           handler(c.bus, l.exited),
		protocol.SubjectHello:            handler(c.bus, l.scheduler.Hello),
		protocol.SubjectShutdown:         handler(c.bus, l.scheduler.Shutdown),
		protocol.SubjectRouterStart:      handler(c.bus, l.routerStarted),

		protocol.SubjectNodeRegister("*"):  fromNode(c.bus, l.scheduler.Register),
		protocol.SubjectNodeHeartbeat("*"): fromNode(c.bus, l.scheduler.NodeHeartbeat),
	}
	var intake chan *nats.Msg
	intake, l.stopFeed = c.bus.Feed(l.inbox)
	for subject := range l.handlers {
		subscription, err := c.bus.ChanSubscribe(subject, intake)
		if err != nil {
			l.unsubscribe()
			return nil, fmt.Errorf("subscribe to %s: %w", subject, err)
		}
		l.subscriptions = append(l.subscriptions, subscription)
	}
	return l, nil
}

func handler[T any](b *bus.Bus, handle func(T)) nats.MsgHandler {
	return bus.Handler(b, func(message T, _ string) { handle(message) })
}

func (l *leader) unsubscribe() {
	for _, subscription := range l.subscriptions {
		_ = subscription.Unsubscribe() // fails only on a closed connection
	}
	l.stopFeed()
}

func (l *leader) load() error {
	var err error
	if l.install, err = readInstall(l.ctx, l.term.Store); err != nil {
		return err
	}
	if l.install.Format == 0 {
		l.install = install{Format: storeFormat, Partition: "dea-" + randomName(12), BlobKey: rand.Text() + rand.Text()}
		if err := l.term.Put(installKey, l.install); err != nil {
			return err
		}
	}
	var roster []string
	if _, err := l.term.Get(l.ctx, rosterKey, &roster); err != nil {
		return err
	}
	l.scheduler = scheduler.New(l.install.Partition, roster)
	if l.cfg.Cluster != nil {
		l.expectMembers(l.cfg.Cluster.Roster())
	}
	if err := l.loadRules(); err != nil {
		return err
	}

	// A crash during a delete leaves keys whose app is gone.
	var orphans []string
	owner := func(key string) *app {
		a := l.appsByID[protocol.AppID(strings.Split(key, ".")[1])]
		if a == nil {
			orphans = append(orphans, key)
			return &app{}
		}
		return a
	}
	err = errors.Join(
		l.loadTokens(),
		l.loadServices(),
		store.Load(l.ctx, l.term.Store, "app.*", func(_ string, record appRecord) { l.admit(record) }),
		store.Load(l.ctx, l.term.Store, "release.*.*", func(key string, r *release) {
			a := owner(key)
			a.releases = append(a.releases, r)
		}),
		store.Load(l.ctx, l.term.Store, "events.*", func(key string, events []api.Event) { owner(key).events = events }),
		store.Load(l.ctx, l.term.Store, "logs.*", func(key string, logs []collectedLog) { owner(key).logs.collected = logs }),
		store.Load(l.ctx, l.term.Store, "route.*", func(_ string, route outsideRoute) { l.outside[route.Route] = route }),
	)
	if err != nil {
		return err
	}
	for _, a := range l.apps {
		slices.SortFunc(a.releases, func(a, b *release) int { return cmp.Compare(a.Number, b.Number) })
		l.scheduler.Want(a.id, a.plan())
	}
	for _, key := range orphans {
		if err := l.term.Delete(key); err != nil {
			return err
		}
	}
	return nil
}

// run returns when the term ends.
func (l *leader) run() {
	l.log.Info("leading", "apps", len(l.allApps()))
	var background sync.WaitGroup
	background.Go(l.watchLeadership)
	background.Go(l.keepRoutersTold)
	background.Go(l.answerWakes)
	background.Go(l.watchActivity)
	background.Go(l.followEndpoints)
	background.Go(l.keepPeersOpen)
	background.Go(l.followServiceNames)
	background.Go(l.saveEvents)
	background.Go(l.sampleUsage)
	background.Go(l.collectLogs)
	background.Go(l.sweep)
	l.schedule()
	l.unsubscribe()
	background.Wait()
	l.term.Resign()
	if cause := context.Cause(l.ctx); !errors.Is(cause, errStopping) {
		l.log.Warn("no longer leading", "cause", cause)
	}
}

func (l *leader) watchLeadership() {
	for wait.Sleep(l.ctx, confirmInterval) {
		_ = l.term.Confirm() // the connection logs its own loss, and being deposed ends l.ctx
	}
}

func (l *leader) schedule() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		l.dispatch()
		ticked := false
		select {
		case <-l.ctx.Done():
			return
		case <-l.scheduler.Wake():
		case <-tick.C:
			ticked = true
		case msg := <-l.inbox:
			l.handlers[msg.Sub.Subject](msg)
		}
		// What has already arrived is taken first: an app is reconciled once for a burst, and no node that spoke is
		// taken for silent.
		for range len(l.inbox) {
			msg := <-l.inbox
			l.handlers[msg.Sub.Subject](msg)
		}
		if ticked {
			l.scheduler.Tick()
		}
	}
}

// dispatch returns once every change so far has been turned into messages.
func (l *leader) dispatch() {
	l.dispatching.Lock()
	defer l.dispatching.Unlock()
	orders, done := l.scheduler.Step()
	defer done()
	if orders.Roster != nil {
		if err := l.term.Put(rosterKey, orders.Roster); err != nil && l.ctx.Err() == nil {
			l.log.Error("list of nodes not stored", "error", err)
		}
	}
	if len(orders.Updates)+len(orders.Stops)+len(orders.Starts) > 0 {
		_ = l.term.Assure() // any doubt that we lead ends l.ctx
	}
	if l.ctx.Err() != nil {
		return
	}
	for _, answer := range orders.Answers {
		l.bus.Send(protocol.SubjectNodeAnswer(answer.Node), answer.Message)
	}
	for _, update := range orders.Updates {
		l.bus.Send(subjectFor(update.Node, protocol.SubjectNodeUpdate, protocol.SubjectUpdate), update.Message)
	}
	for _, stop := range orders.Stops {
		l.bus.Send(subjectFor(stop.Node, protocol.SubjectNodeStop, protocol.SubjectStop), stop.Message)
	}
	for _, start := range orders.Starts {
		l.bus.Send(protocol.SubjectStart(start.Node), l.completeStart(start))
	}
	if orders.Locate {
		l.bus.Send(protocol.SubjectLocate, protocol.Empty{})
		l.bus.Send(protocol.SubjectStagingLocate, protocol.Empty{})
	}
	if orders.RollCall {
		l.bus.Send(protocol.SubjectHealthManager, protocol.Empty{})
	}
	if len(orders.Lost) > 0 {
		l.doubtNodes(orders.Lost)
	}
	for _, crash := range orders.Crashes {
		l.recordCrash(crash)
	}
}

// randomName is lower-case letters and digits.
func randomName(length int) string { return strings.ToLower(rand.Text()[:length]) }
