package container

import "dea/internal/network"

// SetCluster says which machines may reach published ports. Containers do not reach those machines.
func (r *Runtime) SetCluster(cluster network.Cluster) error { return r.network.SetCluster(cluster) }
