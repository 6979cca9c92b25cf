package container

import (
	"errors"
	"net/netip"
	"path/filepath"

	"dea/internal/install"
	"dea/internal/network"
)

// Clean does what Close does, for an install whose agent has gone: it kills the containers and takes all that was
// ours off the host. It needs none of what making a container needs.
func Clean(in *install.Install) error {
	if !in.Occupied {
		return nil
	}
	groups := cgroupTree{dirs: recordedCgroups(in)}
	if err := groups.sweep(func(string) bool { return false }); err != nil {
		return err // the firewall stays for as long as an app does
	}
	links, err := network.Open(network.Config{LocalIP: netip.AddrFrom4([4]byte{127, 0, 0, 1})}, in, nil, nil)
	if err == nil {
		err = links.Remove()
	}
	loops := loopDevices{usedDir: filepath.Join(in.RunDir, "loops")}
	err = errors.Join(err, groups.remove(), loops.remove())
	in.Occupied = err != nil
	return err
}
