package network

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"dea/internal/install"
)

const forwardingSysctl = "ipv4/ip_forward"

// forwardingMark is a file that exists while forwarding is on only because of some install.
func forwardingMark() string {
	var namespace unix.Stat_t
	_ = unix.Stat("/proc/thread-self/ns/net", &namespace) // without it, all namespaces share one mark
	return filepath.Join(install.SharedDir, fmt.Sprintf("forwarding-%d", namespace.Ino))
}

// noteForwarding says whether forwarding is off, and if so notes that turning it on will be our doing.
func noteForwarding() (off bool, err error) {
	setting, err := os.ReadFile(sysctlPath(forwardingSysctl))
	if err != nil || strings.TrimSpace(string(setting)) != "0" {
		return false, err
	}
	return true, os.WriteFile(forwardingMark(), nil, 0o600)
}

func (n *Network) turnedForwardingOn() bool {
	_, err := os.Stat(forwardingMark())
	return err == nil
}

// restoreForwarding turns forwarding off again, if this is the last install.
func (n *Network) restoreForwarding() error {
	tables, err := n.nft.ListTablesOfFamily(n.table.Family)
	if err != nil || !n.turnedForwardingOn() || slices.ContainsFunc(tables, func(t *nftables.Table) bool {
		return strings.HasPrefix(t.Name, tablePrefix) && t.Name != n.table.Name
	}) {
		return err
	}
	return errors.Join(setSysctl(forwardingSysctl, "0"), os.Remove(forwardingMark()))
}
