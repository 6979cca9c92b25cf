package service_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dea/controller/service"
	"dea/internal/appenv"
)

func withURI(uri string) json.RawMessage {
	return json.RawMessage(appenv.JSON(map[string]string{"uri": uri}))
}

func TestURLs(t *testing.T) {
	for _, c := range []struct{ given, forApps, addresses string }{
		{"postgres://u:p@localhost/db", "postgres://u:p@host.dea.internal/db", "[127.0.0.1:5432]"},
		{"postgresql+psycopg://localhost:localhost@LOCALHOST:6543/localhost?a=b@c", "postgresql+psycopg://localhost:localhost@host.dea.internal:6543/localhost?a=b@c", "[127.0.0.1:6543]"},
		{"redis://:p@ss@127.0.0.1", "redis://:p@ss@host.dea.internal", "[127.0.0.1:6379]"},
		{"mysql://u@[::1]:3307/db", "mysql://u@host.dea.internal:3307/db", "[127.0.0.1:3307]"},
		{"jdbc:sqlserver://localhost;password=a/b@c", "jdbc:sqlserver://host.dea.internal;password=a/b@c", "[127.0.0.1:1433]"},
		{"mongodb://u:p@a.test,10.0.0.2:1/db?replicaSet=r", "", "[a.test:27017 10.0.0.2:1]"},
		{"https://localhost.example.test/x", "", "[localhost.example.test:443]"},
	} {
		got, err := service.Parse(withURI(c.given))
		if c.forApps == "" {
			c.forApps = c.given
		}
		if err != nil || got.URL() != c.forApps || fmt.Sprint(got.Addresses) != c.addresses {
			t.Errorf("%s gave %s, %v and %v", c.given, got.URL(), got.Addresses, err)
		}
	}
}

func TestObjects(t *testing.T) {
	got, err := service.Parse([]byte(`{"host": "localhost", "port": 5433, "big": 12345678901234567890, "note": "a://<b>", "jdbcUrl": "jdbc:postgresql://localhost:5433/db"}`))
	const want = `{"big":12345678901234567890,"host":"host.dea.internal","jdbcUrl":"jdbc:postgresql://host.dea.internal:5433/db","note":"a://<b>","port":5433}`
	if err != nil || string(got.JSON) != want || fmt.Sprint(got.Addresses) != "[127.0.0.1:5433]" {
		t.Errorf("got %s, %v and %v", got.JSON, got.Addresses, err)
	}
}

func TestRefusalsNameTheCauseAndNoSecret(t *testing.T) {
	for given, cause := range map[string]string{
		"postgres://u:hunter2/x@localhost/db":   "%2F",
		"postgres://u:12#hunter2@localhost/db":  "%23",
		"postgres://u:hunter2?x@localhost/db":   "%3F",
		"postgres://u:12?hunter2@localhost/db":  "%3F",
		"postgres://u:a@hunter2/b@localhost/db": "%40",
		"postgres://u:hunter2@/db":              "Unix socket",
		"odd://u:hunter2@db.test":               "needs a port",
		"postgres://u:hunter2@[2001:db8::1]/db": "IPv6",
		"hunter2":                               "such as postgres://",
		strings.Repeat("hunter2", 5000):         "limit of 32 KB",
	} {
		if _, err := service.Parse(withURI(given)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.50s gave %v", given, err)
		}
	}
}

func TestOnlyTheHostOfAWellFormedURLChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		given := url.URL{
			Scheme: "postgres", Host: "localhost", User: url.UserPassword(rapid.String().Draw(t, "user"), rapid.String().Draw(t, "password")),
			Path: "/" + rapid.String().Draw(t, "path"), RawQuery: url.Values{"a": {rapid.String().Draw(t, "value")}}.Encode(),
		}
		want := given
		want.Host = "host.dea.internal"
		if got, err := service.Parse(withURI(given.String())); err != nil || got.URL() != want.String() {
			t.Fatalf("%s gave %s and %v", &given, got.URL(), err)
		}
	})
}
