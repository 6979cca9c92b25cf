package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// exampleCall is a use of dea up to what the shell takes over, or a remark after two spaces.
var exampleCall = regexp.MustCompile(`(?m)(?:^ +|sudo |\| |\$\()dea ((?:(?:'[^']*'|"[^"]*"|[^\s|<>#;&)'"])+ ?)+)`)

var shellWord = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`)

func TestEveryCommandHasExamplesThatItAccepts(t *testing.T) {
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		shown := false
		for _, call := range exampleCall.FindAllStringSubmatch(cmd.Example, -1) {
			words := shellWord.FindAllString(call[1], -1)
			for i, word := range words {
				words[i] = strings.Trim(word, `'"`)
			}
			called, args, err := rootCommand().Find(words)
			if err == nil {
				err = called.ParseFlags(args)
			}
			if err == nil {
				err = called.ValidateArgs(called.Flags().Args())
			}
			if err != nil || called.HasSubCommands() {
				t.Errorf("%s has the example dea %s, which is refused: %v", cmd.CommandPath(), call[1], err)
			}
			shown = shown || strings.HasPrefix(called.CommandPath()+" ", cmd.CommandPath()+" ")
		}
		if !shown {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(rootCommand())
}
