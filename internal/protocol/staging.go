package protocol

import "errors"

// Subjects of staging.
const (
	SubjectStaging          = "staging" // its queue group has the same name
	SubjectStagingStop      = "staging.stop"
	SubjectStagingLocate    = "staging.locate"
	SubjectStagingAdvertise = "staging.advertise"
)

// SubjectStagingStart is where one agent takes StagingRequest messages.
func SubjectStagingStart(agent string) string { return "staging." + agent + ".start" }

// StagingRequest turns a package into a droplet. It always gets two StagingReply messages.
type StagingRequest struct {
	App              AppID             `json:"app_id"`
	TaskID           string            `json:"task_id"`
	PackageURL       string            `json:"download_uri"` // a zip, or a tar that may be gzipped
	UploadURL        string            `json:"upload_uri"`
	CacheDownloadURL string            `json:"buildpack_cache_download_uri,omitempty"`
	CacheUploadURL   string            `json:"buildpack_cache_upload_uri,omitempty"`
	Properties       StagingProperties `json:"properties"`
	Start            *Start            `json:"start_message,omitempty"`
	Stack            string            `json:"stack,omitempty"`
	Egress           []EgressRule      `json:"egress_network_rules,omitempty"`
	AdminBuildpacks  []AdminBuildpack  `json:"admin_buildpacks,omitempty"`
	MemoryMB         int               `json:"memory_limit,omitempty"`
	DiskMB           int               `json:"disk_limit,omitempty"`
	LogTicket        string            `json:"log_ticket,omitempty"` // ours: at its end, send a FinishedLog with this
}

// StagingProperties describe the app to its buildpacks.
type StagingProperties struct {
	Env       []string  `json:"environment,omitempty"`
	Services  []Service `json:"services,omitempty"`
	Resources struct {
		MemoryMB int `json:"memory,omitempty"`
		DiskMB   int `json:"disk,omitempty"`
		FDs      int `json:"fds,omitempty"`
	} `json:"resources,omitzero"`
	Meta struct {
		Command string `json:"command,omitempty"`
	} `json:"meta,omitzero"`
	Buildpack       string `json:"buildpack,omitempty"`
	BuildpackGitURL string `json:"buildpack_git_url,omitempty"`
	BuildpackKey    string `json:"buildpack_key,omitempty"`
	// Buildpacks is ours, and beats the three above: admin buildpacks' keys, built-in names or URLs, in order.
	Buildpacks []string `json:"buildpacks,omitempty"`
}

// AdminBuildpack is an archive that the agent downloads. Its URL never enters a container.
type AdminBuildpack struct {
	Key string `json:"key"`
	URL string `json:"url"`
}

// Validate checks what staging needs.
func (r StagingRequest) Validate() error {
	if r.App == "" || r.TaskID == "" || r.PackageURL == "" || r.UploadURL == "" {
		return errors.New("app_id, task_id, download_uri and upload_uri are required")
	}
	if min(r.MemoryMB, r.DiskMB) < 0 || max(r.MemoryMB, r.DiskMB, r.Properties.Resources.MemoryMB, r.Properties.Resources.DiskMB) > maxSizeMB {
		return errors.New("a memory or disk limit is out of range")
	}
	var startErr error
	if r.Start != nil {
		startErr = r.Start.ValidateUnstaged()
	}
	return errors.Join(startErr, ValidateEnv(r.Properties.Env), ValidateEgress(r.Egress))
}

// StagingReply is either reply. The first has LogURL or an error; the second has the result or an error.
type StagingReply struct {
	TaskID            string            `json:"task_id"`
	App               AppID             `json:"app_id"`
	LogURL            *string           `json:"task_streaming_log_url"`
	Log               *string           `json:"task_log"` // the last 64 KB
	DetectedBuildpack *string           `json:"detected_buildpack"`
	BuildpackKey      *string           `json:"buildpack_key"`
	SHA1              *string           `json:"droplet_sha1"`
	StartCommand      *string           `json:"detected_start_command"`
	Procfile          map[string]string `json:"procfile"`
	Error             *string           `json:"error"`
	ErrorInfo         *StagingError     `json:"error_info,omitempty"`
	// Processes is ours: every process type's command, the Procfile's laid over the buildpack's.
	Processes map[string]string `json:"process_types,omitempty"`
	// Buildpacks is ours: what built the droplet, in order.
	Buildpacks []BuildpackUsed `json:"buildpacks,omitempty"`
	// LogSize is ours: the whole log's length, which places Log for a reader who streamed part of it.
	LogSize int64 `json:"task_log_size,omitempty"`
}

// BuildpackUsed pins down one buildpack of a build.
type BuildpackUsed struct {
	Name     string `json:"name"`
	Revision string `json:"revision"` // a commit or a digest
}

// StagingError is a failure with a type that a controller can act on.
type StagingError struct {
	Type    StagingErrorType `json:"type"`
	Message string           `json:"message"` // a summary; the reply's Error has the detail
}

// StagingErrorType says what failed.
type StagingErrorType string

// The first six are Cloud Foundry's.
const (
	StagingNoAppDetected     StagingErrorType = "NoAppDetectedError"
	StagingCompileFailed     StagingErrorType = "BuildpackCompileFailed"
	StagingReleaseFailed     StagingErrorType = "BuildpackReleaseFailed"
	StagingTimedOut          StagingErrorType = "StagingTimeExpired"
	StagingInternal          StagingErrorType = "StagerError"
	StagingUnknownStack      StagingErrorType = "StackNotFound"
	StagingBuildpackUnusable StagingErrorType = "BuildpackUnusable"
	StagingBadProcfile       StagingErrorType = "ProcfileInvalid"
	StagingDownloadFailed    StagingErrorType = "PackageDownloadFailed"
	StagingUploadFailed      StagingErrorType = "DropletUploadFailed"
	StagingOutOfMemory       StagingErrorType = "StagingOutOfMemory"
	StagingOutOfDisk         StagingErrorType = "StagingOutOfDisk"
	StagingStopped           StagingErrorType = "StagingStopped"
)

// StagingStop ends every staging of an app.
type StagingStop struct {
	App AppID `json:"app_id"`
}
