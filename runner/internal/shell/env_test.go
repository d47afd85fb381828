package shell

import (
	"maps"
	"testing"

	"github.com/berth/berth/internal/expect"
)

func TestJoinedAddsToListsOfOptions(t *testing.T) {
	image := environment{"MAVEN_OPTS": "-Xmx1g", "NODE_OPTIONS": "--no-warnings", "GOFLAGS": "-mod=mod"}
	network := map[string]string{"MAVEN_OPTS": "-Dproxy=a", "GRADLE_OPTS": "-Dproxy=a"}
	session := map[string]string{"MAVEN_OPTS": "-Dproxy=b", "GOFLAGS": "-v"}

	env, err := image.joined(network)
	expect.NoError(t, err)
	env, err = env.joined(session)
	expect.NoError(t, err)

	want := environment{"MAVEN_OPTS": "-Xmx1g -Dproxy=a -Dproxy=b", "GRADLE_OPTS": "-Dproxy=a", "NODE_OPTIONS": "--no-warnings", "GOFLAGS": "-v"}
	if !maps.Equal(env, want) {
		t.Errorf("got %q, want %q", env, want)
	}
	if session["MAVEN_OPTS"] != "-Dproxy=b" {
		t.Errorf("the session's settings were changed to %q", session)
	}
}
