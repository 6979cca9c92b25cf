package router

import (
	"net/http"
	"slices"
	"strings"
)

const stickyCookie = "__VCAP_ID__"

// pinnedInstance is the instance that a request with both a session and the router's cookie belongs to.
func (req *request) pinnedInstance(sessionCookies []string) string {
	if !slices.ContainsFunc(req.Header["Cookie"], func(line string) bool { return strings.Contains(line, stickyCookie) }) {
		return ""
	}
	pin, err := req.Cookie(stickyCookie)
	if err != nil || !slices.ContainsFunc(sessionCookies, func(name string) bool { return len(req.CookiesNamed(name)) > 0 }) {
		return ""
	}
	return pin.Value
}

// stick pins the client to the endpoint that answered, if that began a session or took one over.
func (req *request) stick(header http.Header, sessionCookies []string) {
	instance := req.endpoint.InstanceID
	if instance == "" {
		return
	}
	var session *http.Cookie
	for _, line := range header["Set-Cookie"] {
		name, _, _ := strings.Cut(line, "=")
		if name == stickyCookie {
			return
		}
		if slices.Contains(sessionCookies, name) {
			if cookie, err := http.ParseSetCookie(line); err == nil {
				session = cookie
			}
		}
	}
	if session == nil {
		if req.query.Sticky == "" || req.query.Sticky == instance {
			return
		}
		session = &http.Cookie{Secure: req.forwardedProto == "https"}
	}
	header.Add("Set-Cookie", (&http.Cookie{
		Name: stickyCookie, Value: instance, Path: req.endpoint.Path(), HttpOnly: true,
		Expires: session.Expires, MaxAge: min(session.MaxAge, 0),
		Secure: session.Secure, SameSite: session.SameSite, Partitioned: session.Partitioned,
	}).String())
}
