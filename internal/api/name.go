package api

import "net/url"

// Name is a file's path or a link's target. These are bytes, and a JSON string holds only Unicode, so a Name travels
// percent-encoded, like the path of a URL.
type Name string

// MarshalText encodes.
func (n Name) MarshalText() ([]byte, error) {
	return []byte((&url.URL{Path: string(n)}).EscapedPath()), nil
}

// UnmarshalText decodes.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*n = Name(name)
	return err
}
