package natsserver

import (
	"net"
	"strings"
	"testing"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/pkg/store"
)

func TestATakenPortNamesTheWayOut(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = taken.Close() })
	_, err = Start(Config{Listen: taken.Addr().String(), Dir: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), taken.Addr().String()) || store.RemedyOf(err).Kind != advice.RemedyChoosePort {
		t.Errorf("got %v", err)
	}
}
