package cluster

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
)

const tokenPrefix = "dea-join-"

// Token is all that a machine needs to join.
type Token struct {
	Controllers []string `json:"at"`  // host:port of each one's API
	Pin         string   `json:"pin"` // so that the secret is shown to no other cluster
	Secret      string   `json:"secret"`
	Controller  bool     `json:"controller,omitempty"`
}

// Text is the token as it is handed over.
func (t Token) Text() string {
	fields, _ := json.Marshal(t) // strings always encode
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(fields)
}

// ParseToken forgives the line breaks and spaces that copying from a terminal adds.
func ParseToken(text string) (Token, error) {
	var token Token
	encoded, prefixed := strings.CutPrefix(strings.Join(strings.Fields(text), ""), tokenPrefix)
	fields, err := base64.RawURLEncoding.DecodeString(encoded)
	if !prefixed || err != nil || json.Unmarshal(fields, &token) != nil || len(token.Controllers) == 0 || token.Pin == "" || token.Secret == "" {
		return Token{}, errors.New("--join needs the whole line that dea token create --join prints, which begins with " + tokenPrefix)
	}
	return token, nil
}
