package directory

import (
	"errors"
	"net/url"
	"slices"
	"time"
)

// RetiredKey signs no more, and holds until the last URL that it signed has expired.
type RetiredKey struct {
	Key   string    `json:"key"`
	Until time.Time `json:"until"`
}

type keyring struct {
	signing string
	retired []RetiredKey
}

// Rotate signs with a new key from now on, provided that save has stored it with the retired ones. Calls must not overlap.
func (s *Server) Rotate(key string, save func(retired []RetiredKey) error) error {
	next := s.keys.Load().rotated(key, time.Now())
	if err := save(next.retired); err != nil {
		return err
	}
	s.keys.Store(next)
	return nil
}

// rotationSlack covers the URLs that the old key signs while the new one is being saved.
const rotationSlack = time.Minute

func (k *keyring) rotated(key string, now time.Time) *keyring {
	retired := slices.DeleteFunc(slices.Clone(k.retired), func(old RetiredKey) bool { return now.After(old.Until) })
	return &keyring{signing: key, retired: append(retired, RetiredKey{k.signing, now.Add(urlLifetime + rotationSlack)})}
}

func (k *keyring) verify(route string, query url.Values, now time.Time) error {
	err := verify(k.signing, route, query, now)
	for _, old := range k.retired {
		if errors.Is(err, errSignature) && !now.After(old.Until) {
			err = verify(old.Key, route, query, now)
		}
	}
	return err
}
