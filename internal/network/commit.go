package network

import (
	"errors"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
)

// commitPatience bounds a transaction. The library waits for an answer to each of its messages, but a kernel that
// lacks memory, or nf_tables, gives one for all.
var commitPatience = time.Minute

// dialNftables keeps one connection: closing one waits for the kernel's clean-up, which takes milliseconds.
func (n *Network) dialNftables() error {
	var socket *netlink.Conn
	nft, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(conn *netlink.Conn) error {
		const fullNodeBytes = 256 << 20 // a transaction, and then its answers, must fit at once
		socket = conn
		return errors.Join(conn.SetWriteBuffer(fullNodeBytes), conn.SetReadBuffer(fullNodeBytes))
	}))
	if err != nil {
		return err
	}
	// The socket opens without nf_tables too. A question fails at once.
	if _, err := nft.ListTablesOfFamily(nftables.TableFamilyIPv4); err != nil {
		return errors.Join(err, nft.CloseLasting())
	}
	n.nft, n.nftSocket = nft, socket
	return nil
}

// flush commits what is queued. A failure may leave answers unread, so it starts a new connection.
func (n *Network) flush() error {
	_ = n.nftSocket.SetReadDeadline(time.Now().Add(commitPatience)) // fails only if closed
	err := n.nft.Flush()
	_ = n.nftSocket.SetReadDeadline(time.Time{})
	if err == nil {
		return nil
	}
	failed := n.nft
	_ = n.dialNftables() // without a new one, the closed one dials for each call
	return errors.Join(firstOf(err), failed.CloseLasting())
}

// firstOf leaves out the errors that follow from the first, of which there may be one for each message.
func firstOf(err error) error {
	var joined interface{ Unwrap() []error }
	for errors.As(err, &joined) {
		err = joined.Unwrap()[0]
	}
	return err
}
