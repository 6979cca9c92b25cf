package api

import (
	"bytes"
	"io"
	"reflect"
	"testing"
)

func FuzzPushHeader(f *testing.F) {
	f.Add([]byte(`{"files":[{"path":"a%ff","mode":420,"size":1},{"path":"*","link":"/%2F"}],"sent":null,"stack":"s","env":{"A":"b"}}` + "\nx"))
	f.Add([]byte(`{"Files":[],"SENT":[],"buildpacks":[{"name":"b","files":[{"path":"d","dir":true}]}]}` + "\n"))
	read := func(body []byte) (files []File, push Push, rest []byte, err error) {
		push, contents, err := ReadPushHeader(bytes.NewReader(body), 1<<20,
			func(file File) error { files = append(files, file); return nil }, func(Hash) error { return nil })
		if err == nil {
			rest, err = io.ReadAll(contents)
		}
		return files, push, rest, err
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		files, push, rest, err := read(body)
		if err != nil {
			return
		}
		if !bytes.HasSuffix(body, append([]byte("\n"), rest...)) {
			t.Fatalf("the contents are %q", rest)
		}
		var written bytes.Buffer
		push.Files = List(files...)
		if err := (PushHeader{push, hashesOf(List())}).write(&written); err != nil {
			t.Fatal(err)
		}
		if again, _, _, err := read(written.Bytes()); err != nil || !reflect.DeepEqual(again, files) {
			t.Fatalf("%+v is written as %s, and read as %+v, %v", files, &written, again, err)
		}
	})
}
