package cli

import (
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

func TestABusyClusterIsNamedInTheHint(t *testing.T) {
	var out strings.Builder
	a := newApp(&out, &out)
	a.login.URL = "nats://u:secret@host:1"
	status := a.finish(nil, &messages.Error{Code: store.CodeBusy, Message: "it is stopping", Remedy: store.Remedy{Kind: store.RemedyWait, Subject: "ID"}, Operation: "ID"})
	if want := "`tamp watch ID --server nats://host:1`"; status != exitBusy || !strings.Contains(out.String(), want) || strings.Count(out.String(), "watch") != 1 {
		t.Errorf("status %d and %q, want %d and %q", status, &out, exitBusy, want)
	}
}
