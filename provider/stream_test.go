package provider

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// The clock here is synctest's, so minutes pass at once.
func TestWhatTheStallTimeoutCounts(t *testing.T) {
	tests := []struct {
		name         string
		gap, reading time.Duration
		progress     progress
		want         error
	}{
		{name: "a reply longer than the timeout", gap: 4 * time.Minute, progress: progressMore},
		{name: "a slow reader", reading: time.Hour, progress: progressMore},
		{name: "a long gap", gap: 6 * time.Minute, progress: progressMore, want: errStalled},
		{name: "keep-alives", gap: 2 * time.Minute, progress: progressNone, want: errStalled},
		{name: "a gap after the finish", gap: time.Minute, progress: progressClosing, want: errStalled},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := &endpoint{stall: defaultStallTimeout}
				ctx, watch := watchForStall(t.Context(), e.stall)
				defer watch.close()
				r, w := io.Pipe()
				defer r.Close()
				go func() {
					defer w.Close()
					for range 4 {
						select {
						case <-ctx.Done():
							w.CloseWithError(errStalled)
							return
						case <-time.After(tt.gap):
							_, _ = io.WriteString(w, say("hi"))
						}
					}
				}()
				err := e.readEvents(&http.Response{Body: r}, watch, func(event) (progress, error) {
					<-time.After(tt.reading)
					return tt.progress, nil
				})
				if !errors.Is(err, tt.want) || tt.want == nil && ctx.Err() != nil {
					t.Errorf("got %v and context error %v, want %v", err, ctx.Err(), tt.want)
				}
			})
		})
	}
}
