// Package form tells whether text has a form. Every client command and every new container runs this binary's package
// initialisers, and a pattern with a counted repeat or a Unicode class takes up to 0.2 ms to compile, so a form is
// compiled at its first use. It is safe for concurrent use.
package form

import (
	"regexp"
	"sync"
)

// Form is a regular expression.
type Form struct{ compiled func() *regexp.Regexp }

// Of takes a constant pattern. One that is not valid panics at its first use.
func Of(pattern string) Form {
	return Form{sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })}
}

// MatchString is regexp's.
func (f Form) MatchString(text string) bool { return f.compiled().MatchString(text) }
