package directory

import (
	"crypto/hmac"
	"crypto/sha512"
	"encoding/hex"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const urlLifetime = time.Hour

// InstanceURL signs a URL for a path from an instance's /home/vcap. It lasts an hour.
func (s *Server) InstanceURL(id, path string) string {
	return s.config.BaseURL + sign(s.keys.Load().signing, instanceRoute(id), path, time.Now())
}

// TaskURL signs a URL for a path in a staging task's tree. It lasts an hour.
func (s *Server) TaskURL(id, path string) string {
	return s.config.BaseURL + sign(s.keys.Load().signing, taskRoute(id), path, time.Now())
}

func instanceRoute(id string) string { return "/instance_paths/" + url.PathEscape(id) }
func taskRoute(id string) string     { return "/staging_tasks/" + url.PathEscape(id) + "/file_path" }

func sign(key, route, path string, now time.Time) string {
	query := url.Values{"path": {path}, "timestamp": {strconv.FormatInt(now.Unix(), 10)}}
	query.Set("hmac", signature(key, route, query))
	return route + "?" + query.Encode()
}

func signature(key, route string, query url.Values) string {
	signed := url.Values{"path": {query.Get("path")}, "timestamp": {query.Get("timestamp")}}
	mac := hmac.New(sha512.New, []byte(key))
	mac.Write([]byte(route + "?" + signed.Encode()))
	return hex.EncodeToString(mac.Sum(nil))
}

var (
	errSignature = refusal{http.StatusUnauthorized, "Invalid HMAC"}
	errExpired   = refusal{http.StatusBadRequest, "Url expired"}
)

func verify(key, route string, query url.Values, now time.Time) error {
	if !hmac.Equal([]byte(query.Get("hmac")), []byte(signature(key, route, query))) {
		return errSignature
	}
	signedAt, err := strconv.ParseInt(query.Get("timestamp"), 10, 64)
	if err != nil || signedAt < now.Add(-urlLifetime).Unix() {
		return errExpired
	}
	return nil
}
