package api

import "time"

// UsageSeries is what one process type of an app has used, oldest first.
type UsageSeries struct {
	Process string        `json:"process"`
	Samples []UsageSample `json:"samples"`
}

// UsageSample is the sum over a process type's running instances.
type UsageSample struct {
	Time   time.Time `json:"time"`
	CPU    float64   `json:"cpu"`    // 1 is one core
	Memory int64     `json:"memory"` // bytes
}

// Preview is the beginning of an instance's folder or file. Its names and text are untrusted.
type Preview struct {
	URL     string         `json:"url"` // signed, for the whole
	Folder  bool           `json:"folder"`
	Entries []PreviewEntry `json:"entries"`
	Size    int64          `json:"size"`
	Binary  bool           `json:"binary"` // if so, there is no text
	Text    string         `json:"text"`
	Cut     bool           `json:"cut"` // there are more entries, or more text
}

// PreviewEntry is a name in a folder.
type PreviewEntry struct {
	Name     string    `json:"name"`
	Type     string    `json:"type"` // file, dir or link
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty"`
}

// SubjectRegistryView takes a RegistryQuery and answers a RegistryView. It is in the store's account, where no agent is.
const SubjectRegistryView = "registry.view"

// RegistryQuery asks for one application's instances, or with no name for all the applications.
type RegistryQuery struct {
	App string `json:"app"`
}

// RegistryView is what a person is shown of the service registry. Its names and metadata are untrusted.
type RegistryView struct {
	Warnings  []string           `json:"warnings"`
	Total     int                `json:"total"` // instances of all that was asked for; a long list shows only its first rows
	Apps      []RegistryApp      `json:"apps"`
	Instances []RegistryInstance `json:"instances"`
}

// RegistryApp counts an application's instances by status.
type RegistryApp struct {
	Name         string `json:"name"`
	Up           int    `json:"up"`
	Starting     int    `json:"starting"`
	OutOfService int    `json:"out_of_service"`
	Down         int    `json:"down"`
	Unknown      int    `json:"unknown"`
}

// RegistryInstance is one registration.
type RegistryInstance struct {
	ID       string    `json:"id"`
	Status   string    `json:"status"`
	Address  string    `json:"address"`
	Renewed  time.Time `json:"renewed"`
	Metadata []string  `json:"metadata"` // KEY=VALUE, cut short
}
