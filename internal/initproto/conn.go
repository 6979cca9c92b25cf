package initproto

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// Conn is one request's connection. It is built on package os, because package net would make dea-init large and
// dynamically linked.
type Conn struct {
	*os.File
	decoder *json.Decoder
}

// NewConn takes over a connected, non-blocking socket.
func NewConn(fd int) *Conn {
	file := os.NewFile(uintptr(fd), "dea-init")
	return &Conn{File: file, decoder: json.NewDecoder(file)}
}

// Dial connects to a dea-init.
func Dial(path string) (*Conn, error) {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Connect(fd, &syscall.SockaddrUnix{Name: path}); err != nil {
		return nil, errors.Join(fmt.Errorf("connect to dea-init: %w", err), syscall.Close(fd))
	}
	return NewConn(fd), nil
}

// Request sends the request, with the descriptors riding on its first bytes.
func (c *Conn) Request(request Request, fds ...int) error {
	request.Version = Version
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var sent int
	waitErr := raw.Write(func(fd uintptr) bool {
		sent, err = syscall.SendmsgN(int(fd), body, rights, nil, syscall.MSG_NOSIGNAL)
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err := errors.Join(waitErr, err); err != nil || sent == len(body) {
		return err
	}
	_, err = c.Write(body[sent:])
	return err
}

// ReadRequest is the other side of Request. The caller closes the descriptors.
func (c *Conn) ReadRequest() (request Request, fds []int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return request, nil, err
	}
	// Peeking takes copies of the descriptors, and leaves the bytes to the decoder.
	rights := make([]byte, syscall.CmsgSpace(3*4))
	var rightsLen int
	waitErr := raw.Read(func(fd uintptr) bool {
		_, rightsLen, _, _, err = syscall.Recvmsg(int(fd), make([]byte, 1), rights, syscall.MSG_PEEK|syscall.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err := errors.Join(waitErr, err); err != nil {
		return request, nil, err
	}
	if messages, _ := syscall.ParseSocketControlMessage(rights[:rightsLen]); len(messages) > 0 {
		if fds, err = syscall.ParseUnixRights(&messages[0]); err != nil {
			return request, nil, err
		}
	}
	if err := c.decoder.Decode(&request); err != nil {
		return request, fds, err
	}
	return request, fds, checkVersion(request.Version)
}

// ReadSignal waits for what may follow a Run on its connection.
func (c *Conn) ReadSignal() (int, error) {
	var request Request
	err := c.decoder.Decode(&request)
	return request.Signal, err
}

// Reply answers with an exit, an error or plain success.
func (c *Conn) Reply(exit *Exit, failure error) error {
	reply := Reply{Version: Version, Exit: exit}
	if failure != nil {
		reply.Error = failure.Error()
	}
	return json.NewEncoder(c).Encode(reply)
}

// ErrGone means that dea-init, and so its container, has ended.
var ErrGone = errors.New("the container has ended")

// ReadReply waits for the next reply.
func (c *Conn) ReadReply() (*Exit, error) {
	var reply Reply
	switch err := c.decoder.Decode(&reply); {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return nil, ErrGone
	case err != nil:
		return nil, err
	case reply.Error != "":
		return nil, errors.New(reply.Error)
	}
	return reply.Exit, checkVersion(reply.Version)
}

func checkVersion(version int) error {
	if version != Version {
		return fmt.Errorf("dea and dea-init speak versions %d and %d of their protocol: install both from one build", Version, version)
	}
	return nil
}
