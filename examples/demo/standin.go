package main

import (
	_ "embed"
	"time"

	"github.com/berth/berth/internal/fakemodel"
)

var (
	//go:embed scripts/look.js
	lookScript string
	//go:embed scripts/fix.js
	fixScript string
	//go:embed scripts/finish.js
	finishScript string
)

// startStandIn serves three turns that were written in advance.
func startStandIn() *fakemodel.Server {
	turn := func(reasoning, script string) fakemodel.Turn {
		return fakemodel.Reply{
			Reasoning: reasoning, Calls: []fakemodel.Call{fakemodel.Execute(script)}, Pace: 15 * time.Millisecond,
		}.Turn()
	}
	return fakemodel.Start(
		turn("I'll run the tests and read the code in one go.", lookScript),
		turn("With an even count, median returns the upper middle reading rather than the mean of the middle two.", fixScript),
		turn("The tests pass.", finishScript),
	)
}
