package countdown

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, fired := time.Now(), make(chan time.Duration, 2)
		timer := Start(10*time.Second, func() { fired <- time.Since(start) })
		time.Sleep(4 * time.Second)
		first, second := timer.Pause(), timer.Pause()
		time.Sleep(time.Minute)
		first()
		first()
		time.Sleep(time.Minute)
		second()
		if got := <-fired; got != 130*time.Second {
			t.Errorf("it fired after %s", got)
		}

		timer.Pause()()
		time.Sleep(time.Hour)
		if len(fired) > 0 {
			t.Error("it fired twice")
		}
	})
}
