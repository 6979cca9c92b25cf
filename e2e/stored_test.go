package e2e

import (
	"crypto/sha1"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/natsd"
	"dea/internal/testbed"
)

var writeStored = flag.String("write-stored", "", "first add a data folder of this build's to testdata/stored, under this name")

// storedQuestions are asked of a data folder when it is written, and their answers kept beside it.
var storedQuestions = []string{
	"app shop", "releases shop", "events shop", "env list shop", "logs shop", "routes", "service list", "egress list", "token list", "node policy",
}

const storedSettings = "pool_size: 0\nname: sample\n"

// storedSample is what users could see of a data folder, and the token that one of them was given.
type storedSample struct {
	Answers map[string]string
	Token   string
	Node    string
}

func storedApp(t *testing.T, version string) string {
	return testbed.Folder(t, map[string]string{"Procfile": "web: echo hello; exec sleep 1000", "version": version})
}

func clientConfigOf(t *testing.T, p *testbed.Platform) (config api.Config) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(p.DataDir, "client.json"))
	testbed.Must(t, err)
	testbed.Must(t, json.Unmarshal(text, &config))
	return config
}

func writeStoredSample(t *testing.T, archive string) {
	p := testbed.StartPlatform(t, storedSettings)
	for _, version := range []string{"1", "2"} {
		p.Dea("push", "shop", "-p", storedApp(t, version), "-u", "process", "-m", "32M", "--no-start="+fmt.Sprint(version == "2"))
	}
	for _, command := range []string{
		"stop shop", "env set shop GREETING=grüß", "route add shop www.example.test/shop", "route add --address 192.0.2.1:80 old.example.test",
		"service create db postgres://shop:sample@192.0.2.2/shop", "service bind shop db", "egress allow shop --address 192.0.2.3:25",
		"scale shop -i 2 --sleep-after 1h", "node policy --placement pack",
	} {
		p.Dea(strings.Fields(command)...)
	}
	sample := storedSample{Answers: map[string]string{}, Token: strings.TrimSpace(p.Dea("token", "create", "ci", "--app", "shop")), Node: storedNode(t, p)}
	testbed.Shell(t, `curl -sf -H 'Content-Type: application/xml' -d "$2" "$1/apps/OUTSIDE"`, clientConfigOf(t, p).Registry, registryBody("OUTSIDE", "one"))
	testbed.Eventually(t, func() error {
		if logs := p.Dea("logs", "shop"); !strings.Contains(logs, "| hello") {
			return fmt.Errorf("the log is not yet collected: %s", logs)
		}
		return nil
	})
	for _, question := range storedQuestions {
		sample.Answers[question] = p.Dea(append(strings.Fields(question), "--json")...)
	}
	p.End(syscall.SIGTERM)
	text, err := json.MarshalIndent(sample, "", " ")
	testbed.Must(t, err)
	testbed.Must(t, os.WriteFile(filepath.Join(p.DataDir, "sample.json"), text, 0o600))
	// The rest of the node's folder is this machine's programs and settings, and is made again at each start.
	testbed.Shell(t, `mkdir -p "$(dirname "$2")"; tar -czf "$2" -C "$1" --numeric-owner sample.json secrets.json nats dea-node/agent.json`, p.DataDir, archive)
}

func storedNode(t *testing.T, p *testbed.Platform) string {
	var nodes []api.Node
	testbed.Eventually(t, func() error {
		if testbed.Must(t, json.Unmarshal([]byte(p.Dea("nodes", "--json")), &nodes)); len(nodes) != 1 {
			return fmt.Errorf("the nodes are %+v", nodes)
		}
		return nil
	})
	return nodes[0].ID
}

// holdsAll lets a later release add fields to an answer, but not drop or change any.
func holdsAll(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, value := range want {
			if !holdsAll(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := got.([]any)
		for i, item := range want {
			if len(items) != len(want) || !holdsAll(items[i], item) {
				return false
			}
		}
		return len(items) == len(want)
	}
	return reflect.DeepEqual(got, want)
}

func jsonValues(t *testing.T, text string) (values []any) {
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		values = append(values, nil)
		testbed.Must(t, decoder.Decode(&values[len(values)-1]))
	}
	return values
}

func openStoredSample(t *testing.T, archive string) (*testbed.Platform, storedSample) {
	p := testbed.StartPlatform(t, storedSettings)
	p.End(syscall.SIGTERM)
	var sample storedSample
	testbed.Must(t, json.Unmarshal([]byte(testbed.Shell(t, `rm -r "$1"/*; tar -xzf "$2" -C "$1"; cat "$1/sample.json"`, p.DataDir, archive)), &sample))
	p.Boot()
	return p, sample
}

func loneStoreOf(t *testing.T, p *testbed.Platform) jetstream.JetStream {
	password := testbed.Shell(t, `grep -oP '"store_password": "\K\w+' "$1/secrets.json"`, p.DataDir)
	conn, err := nats.Connect(natsd.Store.URL("127.0.0.1:4222", password), nats.NoReconnect())
	testbed.Must(t, err)
	js, err := jetstream.New(conn)
	testbed.Must(t, err)
	return js
}

// wantDroplets reads the store itself, since a droplet starts only on the kind of machine that built it.
func wantDroplets(t *testing.T, p *testbed.Platform) {
	objects, err := loneStoreOf(t, p).ObjectStore(t.Context(), "dea")
	testbed.Must(t, err)
	parts, err := objects.List(t.Context())
	testbed.Must(t, err)
	held := map[string]bool{}
	for _, part := range parts {
		content, err := objects.GetBytes(t.Context(), part.Name)
		testbed.Must(t, err)
		held[fmt.Sprintf("%x", sha1.Sum(content))] = true
	}
	var releases []api.Release
	testbed.Must(t, json.Unmarshal([]byte(p.Dea("releases", "shop", "--json")), &releases))
	for _, release := range releases {
		wantEqual(t, fmt.Sprint("the droplet of release ", release.Number, " is held"), held[release.Droplet], true)
	}
}

func TestDataFoldersOfEveryFormatOpenWhole(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		if *writeStored != "" {
			writeStoredSample(t, "testdata/stored/"+*writeStored+".tgz")
		}
		archives, _ := filepath.Glob("testdata/stored/*.tgz")
		wantEqual(t, "there are samples", len(archives) > 0, true)
		for _, archive := range archives {
			p, sample := openStoredSample(t, archive)
			for question, want := range sample.Answers {
				got := p.Dea(append(strings.Fields(question), "--json")...)
				if len(want) < 10 || !holdsAll(jsonValues(t, got), jsonValues(t, want)) {
					t.Errorf("in %s, dea %s gives\n%s\nand gave\n%s", archive, question, got, want)
				}
			}
			config := clientConfigOf(t, p)
			config.Token = sample.Token
			answer, err := callAPI(config, http.MethodGet, "/v1/apps/shop", nil)
			testbed.Must(t, err)
			wantEqual(t, "the answer to the token", answer.Status, http.StatusOK)
			wantEqual(t, "the node", storedNode(t, p), sample.Node)
			testbed.Page(t, config.Registry+"/apps/OUTSIDE/one", "")
			wantDroplets(t, p)
			wantRefusal(t, p.Try("push", "shop", "-p", storedApp(t, "2"), "--no-start"), 0, "Nothing to upload")
			p.End(syscall.SIGTERM)
		}
	})
}

func TestANewerStoreIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		for name, makeNewer := range map[string]func(jetstream.JetStream, jetstream.StreamConfig) error{
			"the records": func(js jetstream.JetStream, _ jetstream.StreamConfig) error {
				_, err := js.Publish(t.Context(), "$KV.dea.install", []byte(`{"format":2}`))
				return err
			},
			"a stream": func(js jetstream.JetStream, config jetstream.StreamConfig) error {
				config.Metadata = map[string]string{bus.FormatKey: "2"}
				_, err := js.UpdateStream(t.Context(), config)
				return err
			},
		} {
			p, _ := openStoredSample(t, "testdata/stored/1.tgz")
			js := loneStoreOf(t, p)
			stream, err := js.Stream(t.Context(), "KV_dea")
			testbed.Must(t, err)
			testbed.Must(t, makeNewer(js, stream.CachedInfo().Config))
			p.End(syscall.SIGTERM)
			messages := func() string {
				return testbed.Shell(t, `cat "$1"/nats/jetstream/store/streams/*_dea/msgs/*.blk | sha256sum`, p.DataDir)
			}
			before := messages()
			up := p.Command(p.Cmd.Args[1:]...)
			up.Env = p.Cmd.Env
			wantRefusal(t, testbed.Finish(t, up), 1, "newer")
			wantEqual(t, "the store, with "+name+" newer", messages(), before)
		}
	})
}
