package natsserver

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// No port is opened here.
func TestOnlyLoopbackNeedsNoAuthentication(t *testing.T) {
	t.Parallel()
	for address, loopback := range map[string]bool{
		"127.0.0.1:0": true, "localhost:0": true, "[::1]:0": true,
		":0": false, "0.0.0.0:0": false, "[::]:0": false, "nats.invalid:0": false,
	} {
		for access, enough := range map[Access]bool{{}: false, {Token: "t"}: true, {User: "u", Password: "p"}: true, {Anyone: true}: true} {
			if err := access.apply(&server.Options{}, address); (err == nil) != (loopback || enough) {
				t.Errorf("%s with %+v: %v", address, access, err)
			}
		}
	}
	if (Access{Cert: "c", Key: "k"}).authenticates() {
		t.Error("a server's certificate passes for authentication")
	}
}
