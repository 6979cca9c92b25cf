package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"dea/internal/api"
)

func sleepFlag(seconds **int) pflag.Value {
	return optional[int]{seconds, "DURATION", func(text string) (*int, error) {
		if text == "off" {
			return new(0), nil
		}
		idle, err := time.ParseDuration(text)
		if err != nil || idle != 0 && idle < time.Second {
			return nil, errors.New("it must be a second or more, such as 30s, 15m or 24h, or off")
		}
		return new(int(idle.Round(time.Second).Seconds())), nil
	}}
}

func describeSleep(app api.App) string {
	text := fmt.Sprintf("after %s without a request", time.Duration(app.SleepAfterSeconds)*time.Second)
	if !app.AsleepSince.IsZero() {
		text += "; asleep since " + localTime(app.AsleepSince)
	}
	return text
}

// appFor describes an app, after waking it if a command is about to look into its web process.
func (s *session) appFor(ctx context.Context, name string, which instanceChoice) (api.App, error) {
	app, err := s.App(ctx, name)
	if err != nil || app.AsleepSince.IsZero() || which.id != "" || which.process != "" && which.process != api.ProcessWeb {
		return app, err
	}
	s.progress.sayf("Waking %s", app.Name)
	return s.Start(ctx, name, s.progress.watch)
}
