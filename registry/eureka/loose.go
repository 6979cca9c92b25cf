package eureka

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"strconv"
	"strings"
)

// scalar is a JSON string, number or boolean, as text. Clients disagree on which they send.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[':
		return errors.New("an object or array stands where a plain value belongs")
	}
	*s = scalar(data)
	return nil
}

func (s scalar) isTrue() bool { return strings.EqualFold(strings.TrimSpace(string(s)), "true") }

// Number is an integer that may be quoted. Empty text is 0.
type Number int64

// UnmarshalJSON takes a number or a string.
func (n *Number) UnmarshalJSON(data []byte) error {
	var text scalar
	if err := text.UnmarshalJSON(data); err != nil {
		return err
	}
	return n.UnmarshalText([]byte(text))
}

// UnmarshalText takes decimal digits.
func (n *Number) UnmarshalText(text []byte) (err error) {
	if digits := strings.TrimSpace(string(text)); digits != "" {
		*(*int64)(n), err = strconv.ParseInt(digits, 10, 64)
	}
	return err
}

// List is a JSON array, or the lone object that old servers write for an array of one.
type List[T any] []T

// UnmarshalJSON takes either.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*[]T)(l))
	}
	*l = make(List[T], 1)
	return json.Unmarshal(data, &(*l)[0])
}

// pairs is metadata. It stays nil if there is none.
type pairs map[string]string

func (p *pairs) set(key, value string) {
	if *p == nil {
		*p = pairs{}
	}
	(*p)[key] = value
}

func (p *pairs) UnmarshalJSON(data []byte) error {
	var values map[string]json.RawMessage
	if err := json.Unmarshal(data, &values); err != nil {
		return err
	}
	for key, raw := range values {
		var value scalar
		if key != classKey && string(raw) != "null" && value.UnmarshalJSON(raw) == nil {
			p.set(key, string(value))
		}
	}
	return nil
}

func (p *pairs) UnmarshalXML(d *xml.Decoder, start xml.StartElement) error {
	var parent struct {
		Children []struct {
			XMLName xml.Name
			Value   string `xml:",chardata"`
		} `xml:",any"`
	}
	err := d.DecodeElement(&parent, &start)
	for _, child := range parent.Children {
		key := child.XMLName.Local
		if prefix := child.XMLName.Space; prefix != "" && prefix != start.Name.Space {
			key = prefix + ":" + key
		}
		p.set(strings.ReplaceAll(key, "__", "_"), child.Value)
	}
	return err
}
