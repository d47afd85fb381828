package coordinator

import (
	"strings"
	"testing"

	"github.com/berth/berth/bus/helper"
)

func TestOneScriptEmbedsOnlySoMuch(t *testing.T) {
	for want, texts := range map[int][]string{
		maxEmbedTexts / helper.MaxEmbedTexts: make([]string, helper.MaxEmbedTexts),
		maxEmbedBytes / helper.MaxEmbedBytes: {strings.Repeat("a", helper.MaxEmbedBytes)},
	} {
		h := &host{task: &task{}}
		for i := range want {
			if err := h.admit(texts); err != nil {
				t.Fatalf("call %d of %d gave %v", i, want, err)
			}
		}
		if err := h.admit(texts); err == nil || !strings.Contains(err.Error(), "go on in another") {
			t.Errorf("the call after %d gave %v", want, err)
		}
	}
}
