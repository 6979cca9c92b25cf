package dea

import (
	"log/slog"
	"net/netip"

	"dea/internal/install"
	"dea/internal/network"
)

// Identify gives the id that the agent of a data folder has, or is going to have.
func Identify(in *install.Install, log *slog.Logger) (string, error) {
	saved, err := loadIdentity(in.Work, log)
	return saved.ID, err
}

// SetMembers opens the instances and the directory server to these machines alone, and closes the machines to apps.
// Call it before Run, and again at each change.
func (a *Agent) SetMembers(members []netip.Addr) error {
	return a.node.Containers.SetCluster(network.Cluster{Members: members, Private: []uint16{a.directory.V1Port(), a.directory.V2Port()}})
}
