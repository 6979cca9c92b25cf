package protocol

// Advert tells controllers what an agent has free. It is the body of dea.advertise and staging.advertise.
type Advert struct {
	ID        string        `json:"id"`
	Prod      bool          `json:"prod"`
	Stacks    []string      `json:"stacks"`
	MemoryMB  float64       `json:"available_memory"`
	DiskMB    *float64      `json:"available_disk,omitempty"` // 2013 agents send none
	AppCounts map[AppID]int `json:"app_id_to_count"`
	Placement Placement     `json:"placement_properties"`
	IP        string        `json:"ip,omitempty"` // ours
}

// Placement is where an agent stands.
type Placement struct {
	Zone string `json:"zone"`
}

// Hello is the body of dea.start and the reply to dea.discover.
type Hello struct {
	ID      string `json:"id"`
	IP      string `json:"ip"`
	Port    int    `json:"port"` // of the v1 directory server
	Version string `json:"version"`
}

// Status is the reply to dea.status.
type Status struct {
	Hello
	MaxMemoryMB      float64 `json:"max_memory"`
	ReservedMemoryMB int     `json:"reserved_memory"`
	UsedMemoryMB     int     `json:"used_memory"`
	Clients          *int    `json:"num_clients"` // always null
}

// Discover asks who has room. Agents with fewer instances of the app and more free memory answer first.
type Discover struct {
	App    AppID `json:"droplet"`
	Limits struct {
		MemoryMB int `json:"mem"`
		DiskMB   int `json:"disk"`
	} `json:"limits"`
}

// Shutdown is an agent's goodbye.
type Shutdown struct {
	ID        string        `json:"id"`
	IP        string        `json:"ip"`
	Version   string        `json:"version"`
	AppCounts map[AppID]int `json:"app_id_to_count"`
}

// Component says where an agent's /varz and /healthz are.
type Component struct {
	Type        string   `json:"type"`
	Index       int      `json:"index"`
	UUID        string   `json:"uuid"`
	Host        string   `json:"host"`
	Credentials []string `json:"credentials,omitempty"`
	Start       string   `json:"start"`
	Uptime      string   `json:"uptime,omitempty"`
}
