package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const (
	stateFile   = "cluster.json"
	stateFormat = 1
)

// state is what a machine keeps of its cluster, so that it starts and lets the others in while the store is away.
type state struct {
	Format  int        `json:"format"`
	ID      string     `json:"id"`
	Secret  string     `json:"secret"`
	Address netip.Addr `json:"address"`
	// Founder made the cluster. It holds the only copy of the store until the cluster has grown.
	Founder bool `json:"founder,omitempty"`
	// Grown says that the replicated store is the real one. On the founder, writing it is what makes that so.
	Grown     bool      `json:"grown,omitempty"`
	Used      string    `json:"token_sha256,omitempty"` // the token that it joined with
	Site      Site      `json:"site,omitzero"`          // as the founder was last told
	Authority Authority `json:"authority"`
	APIToken  string    `json:"api_token,omitempty"` // the founder's, on the other controllers
	Roster    Roster    `json:"roster"`
}

// belongs is false for a machine that has only begun to join.
func (s state) belongs() bool { return s.Founder || s.Used != "" }

// loadState gives the zero state for a machine that is on its own.
func loadState(dir string) (s state, err error) {
	path := filepath.Join(dir, stateFile)
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Join(dir, replicaDir)); err == nil {
			return s, fmt.Errorf("%s is missing, though the folder holds a replica of a cluster's store: put it back, or join again with an empty data folder", path)
		}
		return s, nil
	case err != nil:
		return s, err
	case json.Unmarshal(text, &s) != nil || s.Format < stateFormat:
		return s, fmt.Errorf("%s is damaged: put a copy back, or revoke this machine and join again with an empty data folder", path)
	case s.Format > stateFormat:
		return s, fmt.Errorf("%s was written by a newer dea: run that one", path)
	}
	return s, nil
}

// save syncs the folder too, since a power cut must not take back Grown.
func (s state) save(dir string) error {
	s.Format = stateFormat
	text, err := json.MarshalIndent(s, "", "  ")
	if err == nil {
		err = renameio.WriteFile(filepath.Join(dir, stateFile), append(text, '\n'), 0o600, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", stateFile, err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// ParseAddress reads the value of --advertise.
func ParseAddress(text string) (netip.Addr, error) {
	addr, _ := netip.ParseAddr(text)
	return addr, checkAddress(addr)
}

func checkAddress(addr netip.Addr) error {
	if !addr.Is4() || !addr.IsGlobalUnicast() {
		return errors.New("--advertise needs the IPv4 address at which the other machines reach this one, with no port, such as 10.0.0.5")
	}
	return nil
}

// checkOwn comes before a token is spent on an address that could never serve.
func checkOwn(addr netip.Addr) error {
	probe, err := net.Listen("tcp4", netip.AddrPortFrom(addr, 0).String())
	if err != nil {
		return fmt.Errorf("%s is not an address of this machine: give --advertise one that ip address lists", addr)
	}
	return probe.Close()
}
