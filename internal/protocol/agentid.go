package protocol

import "fmt"

// checkAgentID bounds what becomes part of the subjects on which the agent is commanded, and of the stored list of nodes.
func checkAgentID(id string) error {
	if len(id) > maxNameBytes {
		return fmt.Errorf("an agent's id may have up to %d bytes", maxNameBytes)
	}
	return nil
}

// Validate checks the agent's id.
func (a Advert) Validate() error { return checkAgentID(a.ID) }

// Validate checks the agent's id.
func (h Hello) Validate() error { return checkAgentID(h.ID) }

// Validate checks the agent's id.
func (h Heartbeat) Validate() error { return checkAgentID(h.Agent) }
