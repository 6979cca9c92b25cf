package container

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runc/libcontainer"

	"dea/internal/network"
)

// adopt gives a container or nil for each handle, the links of the living, and the ports of the dead.
func (r *Runtime) adopt(handles []Handle) (adopted []*Container, links []network.Link, recentPorts []uint16) {
	for _, handle := range handles {
		c, err := r.load(handle)
		if err != nil {
			r.config.Log.Debug("a saved container is gone", "container", containerName(handle.Index), "cause", err)
			recentPorts = append(recentPorts, handle.Port)
		} else {
			links = append(links, handle.Link)
		}
		adopted = append(adopted, c)
	}
	return adopted, links, recentPorts
}

func (r *Runtime) load(handle Handle) (_ *Container, err error) {
	c := r.newContainer(handle.Index)
	if c.runc, err = libcontainer.Load(r.runcDir(), c.name()); err != nil {
		return nil, err
	}
	if err := c.readState(); err != nil {
		return nil, err
	}
	status, err := c.runc.Status()
	if err != nil || status != libcontainer.Running || c.handle.Pid != handle.Pid || c.handle.Started != handle.Started {
		return nil, errors.New("its dea-init has ended")
	}
	c.handle, c.routed = handle, true
	if c.logs, err = os.OpenRoot(c.logsDir()); err != nil {
		return nil, err
	}
	if err := c.openHome(); err != nil {
		return nil, errors.Join(err, c.logs.Close())
	}
	if !r.indexes.reserve(c.index) {
		return nil, errors.Join(errors.New("it is named twice"), c.logs.Close(), c.home.Close())
	}
	return c, nil
}

// sweep removes every trace of the containers whose indexes are not taken.
func (r *Runtime) sweep() error {
	keep := func(name string) bool {
		index, err := strconv.ParseInt(name, 16, 32)
		return err == nil && r.indexes.taken(int(index))
	}
	err := r.cgroups.sweep(keep)
	for _, dir := range []string{r.runcDir(), r.slotsDir(), r.logsDir()} {
		entries, readErr := os.ReadDir(dir)
		err = errors.Join(err, readErr)
		for _, entry := range entries {
			if !keep(entry.Name()) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
	}
	return err
}
