package runner

import (
	"reflect"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/message"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/internal/protocol"
)

func TestResultCacheKeepsResultsThenIDsThenNothing(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		jobs := rapid.SampledFrom([]int{0, keptResults, keptIDs}).Draw(t, "edge") + rapid.IntRange(0, 3).Draw(t, "more")
		var c resultCache
		for age := jobs; age > 0; age-- {
			id := strconv.Itoa(age)
			c.add(protocol.Result{Job: id, Status: execution.StatusOK, Output: id, Live: "sent once"})
		}
		if len(c.results) > keptIDs {
			t.Fatalf("it holds %d jobs", len(c.results))
		}
		for _, age := range []int{1, 2, keptResults, keptResults + 1, keptIDs, keptIDs + 1} {
			id := strconv.Itoa(age)
			got, known := c.find(id)
			switch {
			case known != (age <= min(jobs, keptIDs)):
				t.Fatalf("job %d of %d: known is %v", age, jobs, known)
			case known && age <= keptResults && !reflect.DeepEqual(got, protocol.Result{Job: id, Status: execution.StatusOK, Output: id}),
				known && age > keptResults && (got.Job != id || got.Status != execution.StatusInterrupted):
				t.Fatalf("job %d of %d: got %+v", age, jobs, got)
			}
		}
	})
}

func TestResultCacheKeepsOnlyTheNewestImages(t *testing.T) {
	var c resultCache
	for age := keptResults; age > 0; age-- {
		c.add(protocol.Result{Job: strconv.Itoa(age), Output: "text", Images: make([]message.Image, 1)})
	}
	for age := 1; age <= keptResults; age++ {
		if got, _ := c.find(strconv.Itoa(age)); got.Output != "text" || (len(got.Images) > 0) != (age <= keptImages) {
			t.Errorf("job %d: got %+v", age, got)
		}
	}
}
