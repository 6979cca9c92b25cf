package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func TestTheManualsLinksLeadSomewhereAndItsIndexIsWhole(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(testbed.Repo(), "docs", "*.md"))
	testbed.Must(t, err)
	index := readPage(t, filepath.Join(testbed.Repo(), "docs", "README.md"))
	for _, page := range append(pages, filepath.Join(testbed.Repo(), "README.md")) {
		if name := filepath.Base(page); name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md does not list %s", name)
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !hasHeading(readPage(t, target), link[2]) {
				t.Errorf("%s has a link that leads nowhere: %s", filepath.Base(page), link[0])
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		if strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
