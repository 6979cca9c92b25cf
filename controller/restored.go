package controller

import (
	"context"
	"errors"

	"dea/controller/store"
	"dea/internal/bus"
)

// ForgetNodes is for a store that has been restored, and that no controller has open. Its first leader would
// otherwise start nothing until it had given up on the machines that the backup knew.
func ForgetNodes(ctx context.Context, storeConn *bus.Bus) error {
	opened, err := store.Open(ctx, storeConn.Conn)
	if err != nil {
		return err
	}
	term, _, err := opened.Campaign(ctx, "")
	if err != nil {
		return err
	} else if term == nil {
		return errors.New("a controller is using the store")
	}
	defer term.Resign()
	return term.Put(rosterKey, []string{})
}
