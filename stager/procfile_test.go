package stager

import (
	"maps"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func TestProcfileAsPeopleSaveIt(t *testing.T) {
	const clean = "web: python3 server.py\nworker: echo 'café: a' # b\n"
	want := map[string]string{"web": "python3 server.py", "worker": "echo 'café: a' # b"}
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return text
	}
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"no last newline": strings.TrimSpace(clean),
		"byte order mark": "\ufeff" + clean,
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
		"no blank":        strings.Replace(clean, "web: ", "web:", 1),
		"many blanks":     strings.Replace(clean, "web: ", "  web :\t\u00a0", 1),
		"capital":         strings.Replace(clean, "web", "Web", 1),
		"comments":        "---\n# caf\xe9\n\n  // note\n" + clean,
		"Dokku's comment": strings.Replace(clean, "server.py", "server.py  // it's // ours", 1),
		"quoted, comment": strings.Replace(clean, "python3 server.py", `"python3 server.py" //`, 1),
		"later line wins": "web: old\n" + clean,
		"YAML double":     strings.Replace(clean, "python3 server.py", `"python3 server.py"`, 1),
		"YAML single":     "web: python3 server.py\nworker: 'echo ''café: a'' # b'",
	} {
		got, _, err := parseProcfile([]byte(text), fstest.MapFS{})
		if err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestProcfileKeepsTheShellsQuotes(t *testing.T) {
	app := fstest.MapFS{"my server": {}}
	for _, command := range []string{`"./my server"`, `"$HOME/a b" --name "c"`, `'a' && 'b'`, `"a", "b"`, `"`,
		`a '4 // 2'`, `a "\" // b"`, `a\ // b`, `a http://b //c/d`} {
		got, _, err := parseProcfile([]byte("web: "+command), app)
		if err != nil || got["web"] != command {
			t.Errorf("%s: got %q, %v", command, got, err)
		}
	}
}

func TestProcfileErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"web: a\r\n\r\npython3 server.py": "line 3 must be a name",
		"web gunicorn app:app":            "line 1 must be a name",
		"# c\nweb:  ":                     "line 2 has no command",
		"web: echo caf\xe9":               "line 1 is not UTF-8",
		"web: a\u00a0b":                   "line 1 has a no-break space",
		"w\x00e\x00b\x00":                 "line 1 is not UTF-8",
	} {
		if _, _, err := parseProcfile([]byte(text), fstest.MapFS{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestProcfileRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		command := rapid.StringMatching(`[a-z.$]([ -~é]{0,20}[!-~])?`).Filter(func(s string) bool { return !strings.Contains(s, " //") })
		want := rapid.MapOf(rapid.StringMatching(`p[\w-]{0,9}`), command).Draw(t, "processes")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r", " \r\r\n\n"}).Draw(t, "line end")
		var text strings.Builder
		for name, command := range want {
			text.WriteString(name + ":" + rapid.StringMatching(`[ \t]{0,2}`).Draw(t, "blanks") + command + end)
		}
		if got, _, err := parseProcfile([]byte(text.String()), fstest.MapFS{}); err != nil || !maps.Equal(got, want) {
			t.Fatalf("%q: got %q, %v", text.String(), got, err)
		}
	})
}
