package console

import "golang.org/x/sys/windows"

// passEscapes has the console obey escape sequences. One too old to do so shows them as text.
func passEscapes() (restore func()) {
	var mode uint32
	if windows.GetConsoleMode(windows.Stdout, &mode) != nil {
		return func() {}
	}
	_ = windows.SetConsoleMode(windows.Stdout, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
	return func() { _ = windows.SetConsoleMode(windows.Stdout, mode) }
}
