package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dea/internal/form"
	"dea/internal/protocol"
	"dea/internal/stack"
)

// natsServer never repeats the value, which may hold a password.
func natsServer(to *[]string) reader {
	return scalar(func(server string) error {
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		u, err := url.Parse(server)
		// The NATS client splits a URL at commas, and a password's / ? or # ends the host early.
		if err != nil || u.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) ||
			strings.Contains(server, ",") || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return errors.New("not a URL such as nats://user:password@10.0.0.5:4222; give one server an item, and percent-encode any / ? # , or % in a password")
		}
		if !slices.Contains(*to, server) {
			*to = append(*to, server)
		}
		return nil
	})
}

func localIP(to *netip.Addr) reader {
	return scalar(func(s string) error {
		*to, _ = netip.ParseAddr(s)
		if !to.Is4() || to.IsUnspecified() || to.IsMulticast() {
			return fmt.Errorf("%q is not an IPv4 address at which routers can reach this machine, such as 10.0.0.5", s)
		}
		return nil
	})
}

var (
	domainPattern   = form.Of(`^([a-z0-9_-]+(\.[a-z0-9_-]+)*(:[0-9]{1,5})?)?$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
)

func domain(to *string) reader {
	return scalar(func(s string) error {
		if *to = strings.TrimSuffix(strings.ToLower(s), "."); !domainPattern.MatchString(*to) {
			return fmt.Errorf("%q is not a domain name such as apps.example.com", s)
		}
		return nil
	})
}

// stackSpec takes 2013's bare name and 2017's section.
func stackSpec(to *[]stack.Spec) reader {
	return func(v value) error {
		var spec stack.Spec
		read := text(&spec.Name)
		if v.Kind != yaml.ScalarNode {
			read = section(keys{
				"name":         text(&spec.Name),
				"package_path": hostPath(&spec.PackagePath),
				"heroku_stack": text(&spec.HerokuStack),
				"cf_stack":     text(&spec.CFStack),
			})
		}
		return read.then(func() error {
			switch {
			case spec.Name == "":
				return missing("name")
			case spec.Name == stack.Host && spec.PackagePath != "":
				return errors.New("the name host is taken by the machine's own stack: choose another for this package_path")
			case slices.ContainsFunc(*to, func(s stack.Spec) bool { return s.Name == spec.Name }):
				return fmt.Errorf("%s is listed twice", spec.Name)
			}
			*to = append(*to, spec)
			return stack.CheckName(spec.Name)
		})(v)
	}
}

func bindMount(to *[]BindMount) reader {
	return func(v value) error {
		var m BindMount
		return section(keys{
			"src_path": hostPath(&m.Source).then(func() error {
				_, err := os.Stat(m.Source)
				return err
			}),
			"dst_path": text(&m.Destination),
			"mode":     oneOf(&m.Writable, map[string]bool{"ro": false, "rw": true}),
		}).then(func() error {
			if m.Source == "" {
				return missing("src_path")
			}
			if m.Destination = path.Clean(cmp.Or(m.Destination, m.Source)); !path.IsAbs(m.Destination) || m.Destination == "/" {
				return fmt.Errorf("dst_path %q is not a full path beneath /", m.Destination)
			}
			*to = append(*to, m)
			return nil
		})(v)
	}
}

func script(to *string) reader {
	return fileContent(func(content []byte) error {
		*to = strings.ReplaceAll(strings.TrimPrefix(string(content), "\ufeff"), "\r\n", "\n")
		if strings.ContainsRune(*to, 0) {
			return errors.New("it is not a shell script in UTF-8")
		}
		return nil
	})
}

func environment(to *[]string) reader {
	return func(v value) error {
		members, err := v.members()
		for _, name := range slices.Sorted(maps.Keys(members)) {
			var content string
			switch member := members[name]; {
			case !variablePattern.MatchString(name):
				member.refuse(errors.New("not a name for an environment variable"))
			case name == "PATH":
				// Both eras' samples set it to Ruby's folder alone, which would break every buildpack.
				member.warn("ignored: the stack sets PATH")
			default:
				member.read(text(&content))
				*to = append(*to, name+"="+content)
			}
		}
		return err
	}
}

// certificates keeps a file's certificates and nothing else, since buildpacks can read them and a key may lie beside.
func certificates(to *[]byte) reader {
	return fileContent(func(content []byte) error {
		before := len(*to)
		content = []byte(strings.TrimPrefix(string(content), "\ufeff"))
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			if block.Type != "CERTIFICATE" {
				continue
			}
			if _, err := x509.ParseCertificate(block.Bytes); err != nil {
				return err
			}
			*to = append(*to, pem.EncodeToMemory(block)...)
		}
		if len(*to) == before {
			return errors.New("the file holds no PEM certificate; convert one with: openssl x509 -inform der -in FILE")
		}
		return nil
	})
}

func egressRule(to *[]protocol.EgressRule) reader {
	icmp := func(to **int) reader {
		return func(v value) error {
			*to = new(int)
			return integer(*to, -1, 255)(v)
		}
	}
	return func(v value) error {
		var rule protocol.EgressRule
		return section(keys{
			"protocol":    text(&rule.Protocol),
			"destination": text(&rule.Destination),
			"ports":       text(&rule.Ports),
			"type":        icmp(&rule.ICMPType),
			"code":        icmp(&rule.ICMPCode),
			"log":         boolean(&rule.Log),
			"description": text(new(string)),
		}).then(func() error {
			rule.Protocol = strings.ToLower(rule.Protocol)
			*to = append(*to, rule)
			return rule.Validate()
		})(v)
	}
}

func (s *Staging) checkEgress() error { return protocol.ValidateEgress(s.Egress) }
