// Package chaos drives three real machines with random changes and faults, and checks after each round that nothing
// was lost, doubled, misrouted or leaked. The tests run a short form; make chaos runs the long one.
package chaos
