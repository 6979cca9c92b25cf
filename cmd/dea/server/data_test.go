package server

import "testing"

func TestTheUnitsDataFolderIsReadAsSystemdReadsIt(t *testing.T) {
	for settings, want := range map[string]string{
		"#DEA_DATA=/var/lib/dea\nOLD_DEA_DATA=/old\n": "",
		"DEA_DATA=/srv/dea":                           "/srv/dea",
		"  DEA_DATA = '/srv/my dea' \r\n":             "/srv/my dea",
		"DEA_DATA=/old\nDEA_DATA=\"/new\"\n":          "/new",
		"DEA_DATA=\nDEA_FLAGS=--http :80\n":           "",
	} {
		if got := dataDirIn([]byte(settings)); got != want {
			t.Errorf("%q gave %q, want %q", settings, got, want)
		}
	}
}
