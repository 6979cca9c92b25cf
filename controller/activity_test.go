package controller

import (
	"testing"
	"time"

	"dea/internal/protocol"
)

func TestIdlenessIsKnownOnlyAsFarAsEveryRouterHasAnswered(t *testing.T) {
	t.Parallel()
	c := census{answered: map[string]int{}}
	answer := func(router string) bool { return c.note(protocol.Activity{Round: c.round, Router: router}) }
	c.nextRound()
	equal(t, c.asOf(), time.Time{})
	equal(t, answer("a") || answer("b"), false)
	first := c.asOf()

	c.nextRound()
	answer("a")
	c.note(protocol.Activity{Round: c.round, Router: "b", More: true})
	equal(t, c.asOf(), first)

	c.nextRound()
	equal(t, answer("a"), false)
	equal(t, answer("b"), true) // its last answer never ended
	third := c.asOf()
	equal(t, third.After(first), true)

	for range routerMemory - 1 {
		c.nextRound()
		answer("a")
		equal(t, c.asOf(), third)
	}
	c.nextRound()
	equal(t, c.asOf().After(third), true)
}
