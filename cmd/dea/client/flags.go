package client

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"

	"dea/cmd/dea/client/manifest"
)

// optional is a flag that leaves a setting nil unless it is given.
type optional[T any] struct {
	to    **T
	kind  string
	parse func(string) (*T, error)
}

func (o optional[T]) String() string { return "" }
func (o optional[T]) Type() string   { return o.kind }

func (o optional[T]) Set(text string) (err error) {
	*o.to, err = o.parse(text)
	return err
}

func sizeFlag(to **int) pflag.Value {
	return optional[int]{to, "SIZE", func(text string) (*int, error) {
		mb, err := manifest.Megabytes(text)
		return &mb, err
	}}
}

func numberFlag(to **int, least int) pflag.Value {
	return optional[int]{to, "N", func(text string) (*int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least {
			return nil, errors.New("it must be a whole number, " + strconv.Itoa(least) + " or more")
		}
		return &n, nil
	}}
}

// addScaleFlags adds the flags that push and scale share.
func addScaleFlags(flags *pflag.FlagSet, instances, memoryMB, diskMB **int) {
	flags.VarP(numberFlag(instances, 0), "instances", "i", "how many instances to run")
	flags.VarP(sizeFlag(memoryMB), "memory", "m", "memory for each instance, such as 256M or 1.5G")
	flags.VarP(sizeFlag(diskMB), "disk", "k", "disk for each instance, such as 2G")
}
