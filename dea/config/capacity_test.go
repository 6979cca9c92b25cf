package config

import (
	"math"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"dea/internal/testbed"
)

func TestCapacity(t *testing.T) {
	for _, c := range []struct {
		name             string
		given            Resources
		memoryMB, diskMB int
		want             Capacity
	}{
		{"a configured value wins", Resources{MemoryMB: 1000, DiskMB: 3000}, 500, 500, Capacity{1000, 3000}},
		{"factors", Resources{1000, 3000, 1.15, 2}, 500, 500, Capacity{1150, 6000}},
		{"a large machine", Resources{}, 16000, 100_000, Capacity{14400, 180_000}},
		{"2 GB fits an app, its staging and its replacement", Resources{}, 1900, 3000, Capacity{3288, 4976}},
		{"4 GB", Resources{}, 3900, 3000, Capacity{4096, 4976}},
		{"a factor of 1 is obeyed", Resources{MemoryOvercommitFactor: 1, DiskOvercommitFactor: 1}, 1900, 3000, Capacity{1644, 2488}},
		{"a tiny group and a full disk", Resources{}, 200, 0, Capacity{200, 0}},
	} {
		if got := c.given.capacityOf(c.memoryMB, c.diskMB); got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestALargerMachineNeverOffersLess(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, more := rapid.IntRange(0, 10_000).Draw(t, "size"), rapid.IntRange(1, 1000).Draw(t, "more")
		small, large := Resources{}.capacityOf(size, size), Resources{}.capacityOf(size+more, size+more)
		if large.MemoryMB < small.MemoryMB || large.DiskMB < small.DiskMB {
			t.Fatalf("%v, then %v", small, large)
		}
	})
}

func TestDiskIsTheDataFoldersFilesystem(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Must(t, unix.Mount("data", "/run", "tmpfs", 0, "size=10000m"))
		got, err := Resources{}.Capacity("/run")
		if err != nil || got.DiskMB != 18_000 || got.MemoryMB <= 0 {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestCgroupMemoryLimit(t *testing.T) {
	for _, c := range []struct {
		name, groups string
		files        map[string]string
		want         uint64
	}{
		{"v2, set above", "0::/a/b\n", map[string]string{"a/b/memory.max": "max\n", "a/memory.max": "700\n", "c/memory.max": "1\n"}, 700},
		{"v2, in a cgroup namespace", "0::/\n", map[string]string{"memory.max": "800\n"}, 800},
		{"v2, none", "0::/a\n", map[string]string{"a/memory.max": "max\n"}, math.MaxUint64},
		{"v1", "5:pids:/c\n4:memory:/a\n0::/\n", map[string]string{
			"memory/a/memory.limit_in_bytes": "600\n", "memory/c/memory.limit_in_bytes": "1\n", "memory/memory.limit_in_bytes": "9223372036854771712\n"}, 600},
		{"v1, in Docker", "4:memory:/docker/abc\n", map[string]string{"memory/memory.limit_in_bytes": "500\n"}, 500},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		for name, content := range c.files {
			root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := cgroupMemoryLimit(root); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}
