package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

// malformed is no request of any kind.
var malformed = []string{`{`, `[]`, `"x"`, "\xff\x00", strings.Repeat("[", 20_000), `{"a":"` + strings.Repeat("x", 900<<10)}

// oddValues are wrong for nearly every field, in type or in size.
var oddValues = []string{`-1`, `1e308`, `true`, `[null]`, `{"":null}`, `"` + strings.Repeat("\\n", 200) + `"`}

// inSource finds what the protocol's source declares, so that a new subject or field is tried without a change here.
func inSource(t *testing.T, pattern string) (found []string) {
	t.Helper()
	files, err := filepath.Glob("../internal/protocol/*.go")
	testbed.Must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		testbed.Must(t, err)
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
	}
	slices.Sort(found)
	if found = slices.Compact(found); len(found) < 20 {
		t.Fatalf("%s matches only %q", pattern, found)
	}
	return found
}

func floodSubjects(t *testing.T, config api.Config, agent string) {
	conn := testbed.Connect(t, config.NATS)
	bodies := append([]string{"", "null", "{}"}, malformed...)
	for _, field := range inSource(t, `json:"(\w+)`) {
		for _, value := range oddValues {
			bodies = append(bodies, fmt.Sprintf(`{"droplet":"nothing",%q:%s}`, field, value))
		}
	}
	for _, source := range inSource(t, `(?m)Subject\w+(?: += |\(\w+ string\) string { return )(".*")`) {
		subject := strings.Trim(regexp.MustCompile(`" \+ \w+ \+ "`).ReplaceAllString(source, agent), `"`)
		for _, body := range bodies {
			testbed.Must(t, conn.PublishRequest(subject, "nobody", []byte(body)))
		}
		testbed.Must(t, conn.Flush())
	}
}

// callAPI returns the status, or that of a stream's last line.
func callAPI(config api.Config, method, path string, body io.Reader) (refusal api.Error, err error) {
	request, err := http.NewRequest(method, config.API+path, body)
	if err != nil {
		return refusal, err
	}
	request.Header.Set("Authorization", "Bearer "+config.Token)
	response, err := testbed.Browser.Do(request)
	if err != nil {
		return refusal, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return refusal, json.Unmarshal(answer, &refusal)
	}
	var last api.Progress
	if json.Unmarshal(answer[bytes.LastIndexByte(bytes.TrimSpace(answer), '\n')+1:], &last) == nil && last.Error != nil {
		return *last.Error, err
	}
	return api.Error{Status: http.StatusOK}, err
}

type repeated byte

func (r repeated) Read(buffer []byte) (int, error) {
	return copy(buffer, bytes.Repeat([]byte{byte(r)}, len(buffer))), nil
}

// floodEndpoints takes the endpoints from the API's own description.
func floodEndpoints(t *testing.T, config api.Config, agent string) {
	request, err := http.NewRequest(http.MethodGet, config.API+"/v1/openapi.json", nil)
	testbed.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+config.Token)
	response, err := testbed.Browser.Do(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	var document struct {
		Paths map[string]map[string]struct{ RequestBody json.RawMessage }
	}
	testbed.Must(t, json.NewDecoder(response.Body).Decode(&document))
	if len(document.Paths) < 20 {
		t.Fatalf("the API has only %d paths", len(document.Paths))
	}
	refused := func(method, path, body string) {
		refusal, err := callAPI(config, method, path, strings.NewReader(body))
		if err != nil || refusal.Status/100 != 4 || refusal.Message == "" || len(refusal.Message) > 1000 {
			t.Errorf("%s %.80s with %.20q: %d %.300q, %v", method, path, body, refusal.Status, refusal.Message, err)
		}
	}
	parameter := regexp.MustCompile(`{\w+}`)
	var calls sync.WaitGroup
	for pattern, operations := range document.Paths {
		for method, operation := range operations {
			method = strings.ToUpper(method)
			calls.Go(func() {
				if parameter.MatchString(pattern) {
					refused(method, parameter.ReplaceAllString(pattern, "%00%0A%ff"+strings.Repeat("x", 5000)), "")
				}
				if operation.RequestBody == nil {
					return
				}
				path := parameter.ReplaceAllString(strings.NewReplacer("{app}", "shop", "{node}", agent).Replace(pattern), "x")
				for _, body := range append(malformed, `{"no_such_field":1}`+"\n") {
					refused(method, path, body)
				}
				// The server hangs up on the rest, so the client may see that before it sees the refusal.
				endless := io.MultiReader(strings.NewReader(`{"a":"`), repeated('x'))
				if refusal, err := callAPI(config, method, path, endless); err == nil && refusal.Status/100 != 4 || os.IsTimeout(err) {
					t.Errorf("%s %s with no end: %+v, %v", method, path, refusal, err)
				}
			})
		}
	}
	calls.Wait()
}

func TestBadInputEverywhereDisturbsNothing(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		p.Dea("push", "shop", "-p", controllerShop(t, "1"), "-m", "64M")
		before, agent := controllerInstanceIDs(t, p), controllerApp(t, p).Instances[0].Node
		config := clientConfigOf(t, p)

		endLoad := controllerLoad(t)
		floodEndpoints(t, config, agent)
		floodSubjects(t, config, agent)
		p.Dea("push", "other", "-p", controllerShop(t, "2"), "-m", "64M")
		endLoad()
		wantEqual(t, "instances", controllerInstanceIDs(t, p), before)

		const capMB = 300
		var peakKB int
		_, err := fmt.Sscan(testbed.Shell(t, `awk '/VmHWM/ { print $2 }' /proc/$1/status`, fmt.Sprint(p.Cmd.Process.Pid)), &peakKB)
		testbed.Must(t, err)
		log := p.Log()
		t.Logf("peak memory %d MB, log %d KB", peakKB>>10, len(log)>>10)
		if peakKB > capMB<<10 || strings.Contains(log, "panic") {
			t.Errorf("the peak memory was %d MB, and the log has %d panics", peakKB>>10, strings.Count(log, "panic"))
		}
	})
}
