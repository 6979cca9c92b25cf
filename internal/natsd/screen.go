package natsd

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strconv"
	"strings"
)

const (
	errMalformed    refusal = "Malformed Message"
	errForeignReply refusal = "Reply Subject Belongs To Another"
	errServerHeader refusal = "Header Is Reserved For The Server"
	errCommand      refusal = "Command Not Open To A Worker"
)

// screen copies a client's commands, and ends at one that would have others publish where the client may not. Each is
// written anew from its words, so the server cannot read it otherwise than we did.
func screen(from *bufio.Reader, to *bufio.Writer, own []string) error {
	for {
		line, err := from.ReadSlice('\n')
		if err != nil {
			return err
		}
		words, follows := strings.Fields(string(line)), 0
		if len(words) == 0 {
			return errMalformed
		}
		switch strings.ToUpper(words[0]) {
		case "PING", "PONG", "SUB", "UNSUB":
		case "PUB":
			follows, err = screenMessage(from, words[1:], 1, own)
		case "HPUB":
			follows, err = screenMessage(from, words[1:], 2, own)
		default:
			err = errCommand
		}
		if err != nil {
			return err
		}
		_, _ = to.WriteString(strings.Join(words, " ") + "\r\n") // an error stays with the writer
		if _, err := io.CopyN(to, from, int64(follows)); err != nil {
			return err
		}
		if from.Buffered() == 0 {
			if err := to.Flush(); err != nil {
				return err
			}
		}
	}
}

// screenMessage takes a subject, maybe a reply subject, and sizes: the headers' if there are two, and the whole
// message's. It returns how many bytes follow the line.
func screenMessage(from *bufio.Reader, arguments []string, sizes int, own []string) (int, error) {
	subjects := len(arguments) - sizes
	if subjects != 1 && subjects != 2 {
		return 0, errMalformed
	}
	if subjects == 2 && !slices.ContainsFunc(own, func(prefix string) bool { return strings.HasPrefix(arguments[1], prefix) }) {
		return 0, errForeignReply
	}
	first, firstErr := strconv.ParseUint(arguments[subjects], 10, 30)
	whole, wholeErr := strconv.ParseUint(arguments[len(arguments)-1], 10, 30)
	if firstErr != nil || wholeErr != nil || first > whole {
		return 0, errMalformed
	}
	if sizes == 2 {
		headers, err := from.Peek(int(first))
		if err != nil {
			return 0, errMalformed
		}
		// Nats-Trace-Dest, for one, names a subject on which the server then publishes.
		if bytes.Contains(bytes.ToLower(headers), []byte("nats-")) {
			return 0, errServerHeader
		}
	}
	return int(whole) + len("\r\n"), nil
}
