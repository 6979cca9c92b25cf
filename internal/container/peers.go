package container

import (
	"net/netip"
)

// ListedAddress is where the host, and containers that have it as a peer, reach its published port.
func (c *Container) ListedAddress() netip.AddrPort {
	return netip.AddrPortFrom(c.runtime.network.ListedIP(), c.Handle().Port)
}

// SetPeers replaces the TCP addresses that it may call, and ends its connections to those that are revoked.
// Once Destroy has begun it does nothing, since the container's address may soon be another's.
func (c *Container) SetPeers(peers, revoked []netip.AddrPort) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peersDropped {
		return nil
	}
	if len(peers)+len(c.handle.Peers) > 0 {
		if err := c.runtime.network.SetPeers(c.index, peers); err != nil {
			return err
		}
		c.handle.Peers = peers
	}
	return c.runtime.network.HangUp(c.index, revoked)
}

func (c *Container) dropPeers() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peersDropped = true; len(c.handle.Peers) == 0 {
		return nil
	}
	return c.runtime.network.SetPeers(c.index, nil)
}
