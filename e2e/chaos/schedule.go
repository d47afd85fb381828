package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// A harm is a kind of fault.
type harm string

const (
	kill  harm = "kill"
	pause harm = "pause"
	cut   harm = "cut off"
)

// A role is a kind of process.
type role string

const (
	natsRole        role = "nats"
	coordinatorRole role = "coordinator"
	nodeRole        role = "node"
)

// A fault is one harm to one process, and its repair.
type fault struct {
	after  time.Duration // the calm before it
	harm   harm
	role   role
	victim int
	lasts  time.Duration
	long   bool // enough for the others to give the victim up
}

func (f fault) String() string {
	return fmt.Sprintf("%s %s-%d for %v", f.harm, f.role, f.victim+1, f.lasts)
}

// A lane is the faults of one role. Each waits for the repair of the last, so
// NATS keeps its majority.
type lane []fault

func (l lane) length() (total time.Duration) {
	for _, f := range l {
		total += f.after + f.lasts
	}
	return total
}

// A schedule is lanes that run side by side.
type schedule []lane

// drawSchedule returns rounds in which every harm hits every role. The faults of
// a harm are long and short in turn, and roles with shorter ones get more.
func drawSchedule(seed uint64, lease, nodeTimeout time.Duration, rounds int) schedule {
	random := rand.New(rand.NewPCG(seed, 0))
	draw := func(least, spread time.Duration) time.Duration {
		return (least + time.Duration(random.Int64N(int64(spread)))).Round(100 * time.Millisecond)
	}
	var lanes schedule
	for _, r := range []struct {
		role       role
		processes  int
		long, calm time.Duration
	}{
		{nodeRole, 2, nodeTimeout + lease/2, nodeTimeout / 2},
		{coordinatorRole, 2, 2 * lease, lease / 2},
		{natsRole, 3, lease, 2 * lease}, // so that some takeovers have NATS whole
	} {
		var l lane
		harms, long := []harm{kill, pause, cut}, map[harm]bool{}
		for i := 0; i < rounds*len(harms) || len(lanes) > 0 && l.length()+r.long < lanes[0].length(); i++ {
			if i%len(harms) == 0 {
				random.Shuffle(len(harms), func(i, j int) { harms[i], harms[j] = harms[j], harms[i] })
			}
			h := harms[i%len(harms)]
			long[h] = !long[h] && i != 1
			f := fault{after: draw(r.calm/2, r.calm), harm: h, role: r.role, victim: random.IntN(r.processes), long: long[h]}
			f.lasts = draw(lease/8, lease)
			if f.long {
				f.lasts = draw(r.long, lease/2)
			}
			l = append(l, f)
		}
		lanes = append(lanes, l)
	}
	return lanes
}
