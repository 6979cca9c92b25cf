//go:build !windows

package console

// passEscapes has nothing to do where a terminal always obeys them.
func passEscapes() (restore func()) { return func() {} }
