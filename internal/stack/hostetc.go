package stack

import (
	"io/fs"
	"path"
	"strings"
)

// publicSettings is all that the host stack takes from the host's /etc; a folder is taken whole. It is a list of what
// may be seen, since no list of what may not could be complete: npmrc, pip.conf, gitconfig, gemrc, environment and
// Maven's settings.xml all hold credentials on real machines.
var publicSettings = []string{
	"alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d",
	"os-release", "lsb-release", "debian_version", "redhat-release",
	"localtime", "timezone", "locale.alias", "terminfo", "inputrc",
	"protocols", "services", "rpc", "gai.conf", "mime.types", "magic", "magic.mime",
	"fonts/fonts.conf", "fonts/conf.d", "fonts/conf.avail", "ImageMagick-*/*.xml",
	"ssl/openssl.cnf", "pki/tls/openssl.cnf", "crypto-policies/back-ends",
	"ssl/certs/java/cacerts", "pki/java/cacerts", "pki/ca-trust/extracted/java/cacerts",
	"java-*/*.properties", "java-*/*.cfg", "java-*/jfr", "java-*/management/management.properties", "java-*/management/jmxremote.access",
	"java-*/security/java.security", "java-*/security/*.policy", "java-*/security/policy", "java-*/security/nss.cfg",
	"java-*/security/blocked.certs", "java-*/security/public_suffix_list.dat",
	"maven/m2.conf", "maven/logging", "m2.conf",
	"python3*/sitecustomize.py", "python3/debian_config",
}

// publicCertificates are taken only where they are links or PEM certificates: people leave keys in these folders.
var publicCertificates = []string{
	"ssl/certs", "ssl/cert.pem", "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust/extracted/pem", "ca-certificates/extracted",
}

// readHostEtc makes up an /etc from the host's.
func readHostEtc(etc fs.FS) etcFiles {
	files := baseEtc()
	files["nsswitch.conf"] = entry{content: "passwd: files\ngroup: files\nhosts: files dns\nnetworks: files\nprotocols: files\nservices: files\n"}
	files["mtab"] = entry{content: "/proc/self/mounts", link: true}
	files.take(etc, publicSettings, func(name, content string) (string, bool) {
		if ext := path.Ext(name); ext == ".properties" || ext == ".cnf" {
			content = withoutSecrets(content)
		}
		return content, true
	})
	files.take(etc, publicCertificates, func(_, content string) (string, bool) {
		return content, strings.Contains(content, "CERTIFICATE-----") && !strings.Contains(content, "PRIVATE KEY")
	})
	if _, ok := files["maven/m2.conf"]; ok {
		files["maven/settings.xml"] = entry{content: "<settings/>\n"}
	}
	return files
}

// withoutSecrets drops the lines that give a password, such as a proxy's or a key store's.
func withoutSecrets(settings string) string {
	var kept strings.Builder
	secret := false
	for line := range strings.Lines(settings) {
		if end := strings.IndexAny(line, "=:"); !secret && end > 0 {
			key := strings.ToLower(strings.TrimSpace(line[:end]))
			secret = strings.Contains(key, "password") || strings.Contains(key, "secret") || key == "pin"
		}
		if !secret {
			kept.WriteString(line)
		}
		secret = secret && strings.HasSuffix(strings.TrimSpace(line), `\`) // the value goes on
	}
	return kept.String()
}

// take copies what matches the patterns and any user of the host could read. Links stay links, so that they are
// followed in the container, where they can reach nothing more.
func (files etcFiles) take(etc fs.FS, patterns []string, filter func(name, content string) (string, bool)) {
	var visit func(name string, kind fs.FileMode)
	visit = func(name string, kind fs.FileMode) {
		switch {
		case kind&fs.ModeSymlink != 0:
			if target, err := fs.ReadLink(etc, name); err == nil {
				files[name] = entry{content: target, link: true}
			}
		case !isPublic(etc, name):
		case kind.IsDir():
			children, _ := fs.ReadDir(etc, name) // what a package manager has just removed is left out
			for _, child := range children {
				visit(path.Join(name, child.Name()), child.Type())
			}
		case kind.IsRegular():
			if raw, err := fs.ReadFile(etc, name); err == nil {
				if content, ok := filter(name, string(raw)); ok {
					files[name] = entry{content: content}
				}
			}
		}
	}
	for _, pattern := range patterns {
		names, _ := fs.Glob(etc, pattern) // fails only on a malformed pattern
		for _, name := range names {
			if info, err := fs.Lstat(etc, name); err == nil && inPublicFolder(etc, name) {
				visit(name, info.Mode())
			}
		}
	}
}

// isPublic says whether a file or folder, and not a link, is open to every user.
func isPublic(etc fs.FS, name string) bool {
	info, err := fs.Lstat(etc, name)
	return err == nil && info.Mode()&fs.ModeSymlink == 0 && info.Mode()&0o004 != 0
}

func inPublicFolder(etc fs.FS, name string) bool {
	dir := path.Dir(name)
	return dir == "." || isPublic(etc, dir) && inPublicFolder(etc, dir)
}
