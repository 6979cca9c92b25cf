// Package listen opens a server's port, and says what to do when it cannot.
package listen

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

// TCP listens on addr. The setting is the flag or key that chose it, such as "--http".
func TCP(addr, setting string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use: stop what listens there, or choose another address with %s", addr, setting)
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("only root may listen on %s: use sudo, or choose another port with %s", addr, setting)
	default:
		return nil, fmt.Errorf("%w: choose another address with %s", err, setting)
	}
}
