package instance

import "errors"

// Resize changes a healthy instance's memory limit and CPU weight. Its environment stays as it was. Reserve is asked
// for the new size first, and for the old one again if the kernel refuses; no other change can come in between.
func (in *Instance) Resize(memoryMB int, reserve func(memoryMB int) error) error {
	return in.edit(func(r *Record) error {
		box, before := in.files.Load(), r.Limits.MemoryMB
		if box == nil || !r.Routed() {
			return errors.New("an instance is not running")
		}
		if memoryMB == before {
			return nil
		}
		if err := reserve(memoryMB); err != nil {
			return err
		}
		r.Limits.MemoryMB = memoryMB
		if err := box.Resize(memoryMB, in.node.Limits.CPUShares(memoryMB)); err != nil {
			return errors.Join(err, reserve(before))
		}
		r.Container = new(box.Handle())
		in.log.Info("resized", "from_mb", before, "to_mb", memoryMB)
		return nil
	})
}
