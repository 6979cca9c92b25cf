package container

import (
	"slices"

	"dea/internal/protocol"
)

// SetEgress replaces its rules, and ends the connections that only the old ones allowed. Like SetPeers, it does
// nothing once Destroy has begun.
func (c *Container) SetEgress(rules []protocol.EgressRule) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peersDropped || slices.Equal(rules, c.handle.Egress) {
		return nil
	}
	if err := c.runtime.network.SetEgress(c.index, rules); err != nil {
		return err
	}
	revoked := slices.DeleteFunc(slices.Clone(c.handle.Egress), func(rule protocol.EgressRule) bool { return slices.Contains(rules, rule) })
	c.handle.Egress = rules
	return c.runtime.network.HangUpEgress(c.index, revoked, rules)
}
