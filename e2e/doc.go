// Package e2e tests the built binaries from the outside, each test on a machine of its own.
package e2e
