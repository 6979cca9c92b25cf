package e2e

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

// stagingOf is a request to stage the files with a buildpack whose compile script is given. Uploads come on the channel.
func stagingOf(t *testing.T, a *testbed.Agent, app, compile string) (protocol.StagingRequest, <-chan []byte) {
	t.Helper()
	uploads := make(chan []byte, 4)
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body bytes.Buffer
		file, _, err := r.FormFile("upload[droplet]")
		if err == nil {
			_, err = io.Copy(&body, file)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
		uploads <- body.Bytes()
	}))
	t.Cleanup(store.Close)
	source := a.Order(app, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl"})
	buildpack := a.Order(app, map[string]string{"bin/detect": "#!/bin/sh\necho Mine", "bin/compile": "#!/bin/bash\n" + compile})
	return protocol.StagingRequest{
		App: source.App, TaskID: app + "-task", PackageURL: source.DropletURL, UploadURL: store.URL,
		AdminBuildpacks: []protocol.AdminBuildpack{{Key: "mine", URL: buildpack.DropletURL}},
	}, uploads
}

func TestAgentStagesAndThenStarts(t *testing.T) {
	// The instance needs all of the node's memory, so it fits only if the staging's share passes to it.
	withAgent(t, "resources: {memory_mb: 1024, memory_overcommit_factor: 1}", func(t *testing.T, a *testbed.Agent) {
		replies := testbed.Listen[protocol.StagingReply](t, a.Bus, "replies")
		request, uploads := stagingOf(t, a, "shop", `echo compiling; echo built >"$1/built"`)
		order := a.Order("shop", nil)
		order.SHA1, order.DropletURL, order.Limits.MemoryMB = "", "", 1024
		request.Start = &order
		testbed.Must(t, a.Bus.Ask(protocol.SubjectStaging, "replies", request))

		first := replies.Next()
		if first.LogURL == nil || first.Error != nil {
			t.Fatalf("first reply %+v", first)
		}
		streamed := testbed.Page(t, *first.LogURL+"&tail&tail_offset=0", "")
		second := replies.Next()
		if second.Error != nil {
			t.Fatalf("staging failed: %s\n%s", *second.Error, streamed)
		}
		if !strings.Contains(streamed, "compiling") || streamed != *second.Log || *second.DetectedBuildpack != "Mine" || *second.BuildpackKey != "mine" {
			t.Errorf("streamed %q, and the second reply is %+v", streamed, second)
		}
		wantEqual(t, "sha1", *second.SHA1, fmt.Sprintf("%x", sha1.Sum(<-uploads)))
		wantEqual(t, "built file", inside(t, a.Registered.Next(), "cat built"), "built")
		wantEqual(t, "further replies", len(replies.C), 0)
	})
}

func TestAgentStopsAStaging(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		replies := testbed.Listen[protocol.StagingReply](t, a.Bus, "replies")
		for subject, stop := range map[string]any{protocol.SubjectStagingStop: protocol.StagingStop{App: "shop"}, protocol.SubjectStop: appFilter("shop")} {
			request, _ := stagingOf(t, a, "shop", "sleep 1000")
			request.TaskID = subject
			testbed.Must(t, a.Bus.Ask(protocol.SubjectStagingStart(a.ID), "replies", request))
			replies.Next()
			wantEqual(t, "reserved while staging", reservedMB(a), 1024)
			a.Bus.Send(subject, stop)
			wantEqual(t, "error", replies.Next().Error, new("Error staging: task stopped"))
			wantEqual(t, "reserved memory and further replies", reservedMB(a)+len(replies.C), 0)
		}
	})
}
