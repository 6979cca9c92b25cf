package client

import (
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
