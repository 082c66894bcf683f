package planner

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/tamp/tamp/internal/cluster/service"
)

// warnUnlessSynced asks the server whether it syncs every write. By default it
// does so every two minutes, and a power cut then loses acknowledged events.
// Only an account that imports the system's VARZ service gets an answer.
func warnUnlessSynced(ctx context.Context, nc *nats.Conn, log *slog.Logger) {
	if nc.ConnectedServerName() == service.EmbeddedServerName {
		return
	}
	requestCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var varz struct {
		Data struct {
			JetStream struct {
				Config *struct {
					SyncAlways bool `json:"sync_always"`
				} `json:"config"`
			} `json:"jetstream"`
		} `json:"data"`
	}
	reply, err := nc.RequestWithContext(requestCtx, "$SYS.REQ.SERVER."+nc.ConnectedServerId()+".VARZ", nil)
	if err == nil {
		err = json.Unmarshal(reply.Data, &varz)
	}
	switch config := varz.Data.JetStream.Config; {
	case ctx.Err() != nil:
	case err != nil || config == nil:
		log.InfoContext(ctx, "cannot tell whether NATS syncs every write; make sure that it has `sync_interval: always`")
	case !config.SyncAlways:
		log.WarnContext(ctx, "NATS does not sync every write, so a power cut can lose results; set `sync_interval: always`")
	}
}
