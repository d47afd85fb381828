package bus

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/internal/size"
)

// Limits bound one job. Sizes are in bytes. A zero field means its default.
type Limits struct {
	Result   int64 `json:"result"`   // output shown to the model: 32 KiB
	Bash     int64 `json:"bash"`     // value returned by bash: 8 MiB
	Live     int64 `json:"live"`     // live output: 1 MiB
	Artifact int64 `json:"artifact"` // one artifact: 256 MiB
	Script   int64 `json:"script"`   // script and text together: 8 MiB
	Read     int64 `json:"read"`     // one readFile: 32 MiB

	CommandTime    time.Duration `json:"command_time"`     // a command that sets no timeoutMs: 2 minutes
	MaxCommandTime time.Duration `json:"max_command_time"` // any command: 30 minutes
	ScriptTime     time.Duration `json:"script_time"`      // the whole script: 35 minutes
	ComputeTime    time.Duration `json:"compute_time"`     // the script's own computing: 60 seconds
	KernelIdleTime time.Duration `json:"kernel_idle_time"` // an unused Python kernel: 30 minutes
}

// WithDefaults returns l with its zero fields filled in.
func (l Limits) WithDefaults() Limits {
	return Limits{
		Result:         cmp.Or(l.Result, 32*size.KiB),
		Bash:           cmp.Or(l.Bash, 8*size.MiB),
		Live:           cmp.Or(l.Live, size.MiB),
		Artifact:       cmp.Or(l.Artifact, 256*size.MiB),
		Script:         cmp.Or(l.Script, 8*size.MiB),
		Read:           cmp.Or(l.Read, 32*size.MiB),
		CommandTime:    cmp.Or(l.CommandTime, 2*time.Minute),
		MaxCommandTime: cmp.Or(l.MaxCommandTime, 30*time.Minute),
		ScriptTime:     cmp.Or(l.ScriptTime, 35*time.Minute),
		ComputeTime:    cmp.Or(l.ComputeTime, time.Minute),
		KernelIdleTime: cmp.Or(l.KernelIdleTime, 30*time.Minute),
	}
}

// Validate names a limit that can't work. A cut needs room for its notice, and
// a script or a result has to fit in a message.
func (l Limits) Validate() error {
	l = l.WithDefaults()
	for _, s := range []struct {
		flag             string
		value, low, high int64
	}{
		{"--result-limit", l.Result, 2 * size.KiB, 4 * size.MiB},
		{"--bash-limit", l.Bash, 2 * size.KiB, 256 * size.MiB},
		{"--live-limit", l.Live, 1, size.GiB},
		{"--artifact-limit", l.Artifact, 1, 1024 * size.GiB},
		{"--script-limit", l.Script, 2 * size.KiB, 16 * size.MiB},
		{"--read-limit", l.Read, 1, size.GiB},
	} {
		if s.value < s.low || s.value > s.high {
			return fmt.Errorf("%s must be between %s and %s", s.flag, size.Format(s.low), size.Format(s.high))
		}
	}
	if min(l.CommandTime, l.MaxCommandTime, l.ScriptTime, l.ComputeTime, l.KernelIdleTime) < 0 {
		return errors.New("a timeout can't be negative")
	}
	return nil
}
