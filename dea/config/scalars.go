package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// scalar reads one value from its text as typed, so that quotes make no difference and 010 is ten.
func scalar(store func(string) error) reader {
	return func(v value) error {
		if v.Kind != yaml.ScalarNode {
			return errors.New("expected a single value, not a list or a section")
		}
		return store(v.Value)
	}
}

func text(to *string) reader {
	return scalar(func(s string) error {
		if strings.ContainsRune(s, 0) {
			return errors.New("holds a NUL character")
		}
		*to = s
		return nil
	})
}

func oneOf[T any](to *T, choices map[string]T) reader {
	return scalar(func(s string) error {
		choice, ok := choices[strings.ToLower(s)]
		if !ok {
			return fmt.Errorf("%q is not one of %s", s, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
		}
		*to = choice
		return nil
	})
}

func boolean(to *bool) reader {
	return oneOf(to, map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false})
}

func integer(to *int, least, most int) reader {
	return scalar(func(s string) error {
		n, err := strconv.Atoi(strings.ReplaceAll(s, "_", ""))
		if err != nil || n < least || n > most {
			return fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		*to = n
		return nil
	})
}

func positive(to *int) reader { return integer(to, 1, math.MaxInt32) }

func port(to *int) reader { return integer(to, 0, math.MaxUint16) }

func number(to *float64, least, most float64) reader {
	return scalar(func(s string) error {
		n, err := strconv.ParseFloat(s, 64)
		if inRange := err == nil && n >= least && n <= most; !inRange {
			return fmt.Errorf("%q is not a number from %g to %g", s, least, most)
		}
		*to = n
		return nil
	})
}

// seconds takes a number of seconds as the original does, or a time with its unit.
func seconds(to *time.Duration, least time.Duration) reader {
	return scalar(func(s string) error {
		d, err := time.ParseDuration(s)
		if err != nil && strings.Trim(s, "0123456789._") == "" {
			d, err = time.ParseDuration(strings.ReplaceAll(s, "_", "") + "s")
		}
		if err != nil || d < least {
			return fmt.Errorf("%q is not a time of %s or more: give seconds, such as 90, or a unit, such as 15m", s, least)
		}
		*to = d
		return nil
	})
}

// hostPath takes a relative path from the working folder, as the original does.
func hostPath(to *string) reader {
	return text(to).then(func() (err error) {
		if strings.HasPrefix(*to, "~") || strings.HasPrefix(*to, "$") {
			return fmt.Errorf("%q is not expanded: give the full path", *to)
		}
		if *to != "" {
			*to, err = filepath.Abs(*to)
		}
		return err
	})
}

// fileContent reads the file that a value names.
func fileContent(store func([]byte) error) reader {
	var name string
	return hostPath(&name).then(func() error {
		if name == "" {
			return nil
		}
		content, err := readSmallFile(name)
		if err != nil {
			return err
		}
		return store(content)
	})
}
