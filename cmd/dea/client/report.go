package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"dea/internal/plain"
	"dea/internal/protocol"
)

// reporting makes a command print what fetch returns: through show, or with --json as the API gave it.
func reporting[T any](cmd *cobra.Command, fetch func(context.Context, *session, []string) (T, error), show func(*page, T)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = connected(func(ctx context.Context, s *session, args []string) error {
		result, err := fetch(ctx, s, args)
		if err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(s.out)
			encoder.SetIndent("", "  ")
			encoder.SetEscapeHTML(false)
			return encoder.Encode(result)
		}
		return s.print(func(p *page) { show(p, result) })
	})
	return cmd
}

// page lays out rows in columns. An empty row starts a new table.
type page struct{ columns *tabwriter.Writer }

func (s *session) print(fill func(*page)) error {
	var text bytes.Buffer
	p := &page{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	fill(p)
	_ = p.columns.Flush() // a buffer takes everything
	_, err := text.WriteTo(s.out)
	return err
}

func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(strings.ReplaceAll(plain.Line(fmt.Sprint(cell)), "\t", `\t`), "-")
	}
	fmt.Fprintln(p.columns, strings.Join(texts, "\t"))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func bytesSize(bytes int64) string {
	return units.CustomSize("%.4g%s", float64(bytes), 1024, []string{"B", "K", "M", "G", "T", "P"})
}

func megabytesSize(mb int) string { return bytesSize(int64(mb) * protocol.MB) }

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// short is enough of an id to tell it from its neighbours.
func short(id string) string { return fmt.Sprintf("%.8s", id) }
