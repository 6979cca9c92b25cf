package container

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/moby/sys/user"

	"dea/internal/install"
	"dea/internal/network"
)

// A container's index decides its name, its address and its uids.
const (
	uidsEach     = 4096
	uidBlockSize = uidsEach * network.IndexLimit
)

// claimUIDBlock looks down from just under 2^31, above which some programs go wrong. systemd's ranges are lower.
func claimUIDBlock(in *install.Install) (int, error) {
	var used []user.SubID
	for _, path := range []string{"/etc/subuid", "/etc/subgid"} {
		ranges, _ := user.ParseSubIDFile(path) // many hosts have none
		used = append(used, ranges...)
	}
	users, _ := user.ParsePasswdFile("/etc/passwd")
	for _, u := range users {
		used = append(used, user.SubID{SubID: int64(u.Uid), Count: 1}, user.SubID{SubID: int64(u.Gid), Count: 1})
	}
	var firsts []int
	var names []string
	for first := 1<<31 - 2*uidBlockSize; first >= 1<<30; first -= uidBlockSize {
		firsts, names = append(firsts, first), append(names, fmt.Sprint("uids-", first))
	}
	chosen, err := in.Claim(names, func(i int) bool {
		return !slices.ContainsFunc(used, func(r user.SubID) bool {
			return r.SubID < int64(firsts[i]+uidBlockSize) && int64(firsts[i]) < r.SubID+r.Count
		})
	})
	if err != nil {
		return 0, fmt.Errorf("no uids for containers above %d (%w): narrow /etc/subuid and /etc/subgid", 1<<30, err)
	}
	return firsts[chosen], nil
}

func (r *Runtime) firstUID(index int) int { return r.uidBlock + index*uidsEach }

// indexSet gives out indexes in turn, so that the kernel has long forgotten an address before it is used again.
type indexSet struct {
	mu   sync.Mutex
	used map[int]bool
	turn int
}

const indexCount = network.IndexLimit - network.FirstIndex

func newIndexSet() *indexSet { return &indexSet{used: map[int]bool{}, turn: rand.N(indexCount)} }

func (s *indexSet) take(avoid func(index int) bool) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range indexCount {
		s.turn = (s.turn + 1) % indexCount
		if index := network.FirstIndex + s.turn; !s.used[index] && !avoid(index) {
			s.used[index] = true
			return index, nil
		}
	}
	return 0, errors.New("every container address is in use")
}

func (s *indexSet) reserve(index int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	free := !s.used[index]
	s.used[index] = true
	return free
}

func (s *indexSet) taken(index int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used[index]
}

func (s *indexSet) release(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.used, index)
}

func (s *indexSet) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.used)
}
