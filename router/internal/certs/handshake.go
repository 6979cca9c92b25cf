package certs

import (
	"context"
	"crypto/tls"
	"slices"
	"time"
)

// upkeepPause is the least time between two looks at whether a host's certificate is due.
const upkeepPause = 10 * time.Second

// certificate returns nil if there is none to be had in time. A handshake never waits in certmagic's own way to a
// certificate: once one is due, that asks the store each time, and takes a store that is away for an empty one. It
// would then hold the handshake through minutes of retries, with a good certificate at hand.
func (a *authority) certificate(hello *tls.ClientHelloInfo, host string) *tls.Certificate {
	if slices.Equal(hello.SupportedProtos, []string{challengeProtocol}) {
		return a.challengeCertificate(hello, host)
	}
	cert := a.inMemory(host)
	if cert == nil && a.fetch(hello, host) == nil {
		cert = a.inMemory(host)
	}
	if cert != nil {
		a.keepUp(hello, host)
	}
	return cert
}

func (a *authority) challengeCertificate(hello *tls.ClientHelloInfo, host string) *tls.Certificate {
	if !a.IsRegistered(host) {
		return nil
	}
	cert, _ := a.magic.GetCertificate(hello) // it logs why there is none
	return cert
}

// inMemory drops a certificate that has expired.
func (a *authority) inMemory(host string) *tls.Certificate {
	for _, cert := range a.cache.AllMatchingCertificates(host) {
		if !cert.Expired() {
			return &cert.Certificate
		}
		a.cache.Remove([]string{cert.Hash()})
	}
	return nil
}

func (a *authority) fetch(hello *tls.ClientHelloInfo, host string) error {
	ctx, cancel := context.WithTimeout(hello.Context(), handshakeWait)
	defer cancel()
	// The wait for the authority is not the client's fault. A deadline fails only if the client has gone.
	defer func() { _ = hello.Conn.SetDeadline(time.Now().Add(a.HandshakeTimeout)) }()
	switch {
	case a.IsRegistered(host):
		return a.orders.await(ctx, host)
	case a.strangers.Allow(): // after a restart, a host may be asked for before its route is back
		_, err := a.magic.CacheManagedCertificate(ctx, host)
		return err
	}
	return errNotRegistered
}

// keepUp shows certmagic a handshake that has been served already, which has it renew the certificate if it is due.
// Nothing waits for that: certmagic leaves the renewal to a goroutine of its own, and may wait for it whatever the
// context says.
func (a *authority) keepUp(hello *tls.ClientHelloInfo, host string) {
	if _, recently := a.keptUp.LoadOrStore(host, true); recently {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(a.orders.ctx, orderLife)
		defer cancel()
		if a.IsRegistered(host) {
			_, _ = a.magic.GetCertificateWithContext(ctx, hello) // it logs what fails
		}
		time.AfterFunc(upkeepPause, func() { a.keptUp.Delete(host) })
	}()
}
