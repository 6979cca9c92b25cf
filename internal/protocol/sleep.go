package protocol

// Subjects of sleeping apps, between our routers and our controller. Both are requests.
const (
	SubjectWake     = "router.wake"     // a router's, repeated while it holds requests
	SubjectActivity = "router.activity" // the controller's, to every router
)

// Sleep is the part of an Expectation that says how an app sleeps.
type Sleep struct {
	// Sleeps has routers hold a request that finds no endpoint, and ask for the app to be woken.
	Sleeps bool `json:"sleeps,omitempty"`
	// Asleep has them do so even if there is one, since it is about to be stopped.
	Asleep bool `json:"asleep,omitempty"`
}

// Wake asks for an app's web process to run.
type Wake struct {
	App AppID `json:"app"`
}

// WakeAnswer comes at once.
type WakeAnswer struct {
	Failed bool `json:"failed,omitempty"` // no instance is on its way
}

// Activity is the question, with only Round, and a router's answer.
type Activity struct {
	Round  int     `json:"round"`
	Router string  `json:"router,omitempty"`
	Apps   []AppID `json:"apps,omitempty"` // that sleep, and have had a request open since the last answer
	More   bool    `json:"more,omitempty"` // another part of the answer follows
}
