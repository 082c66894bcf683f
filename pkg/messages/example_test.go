package messages_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/tamp/tamp/pkg/messages"
	"github.com/tamp/tamp/pkg/store"
)

// A request is sent as JSON to its subject.
func ExampleCompactRequest() {
	body, err := json.Marshal(messages.CompactRequest{
		Scope:   messages.Scope{Database: "shop", Table: "orders"},
		Timeout: messages.Duration(90 * time.Minute),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(messages.SubjectCompact, string(body))
	// Output: tamp.api.compact {"scope":{"database":"shop","table":"orders"},"timeout":"1h30m0s"}
}

func ExampleScope_Contains() {
	bucket := messages.Bucket{Database: "shop", Table: "orders", Name: "0"}
	for _, scope := range []messages.Scope{{Cluster: true}, {Database: "shop"}, {Database: "shop", Table: "users"}} {
		fmt.Println(scope, scope.Contains(bucket.Scope()))
	}
	// Output:
	// cluster true
	// shop true
	// shop.users false
}

// The error in a reply can be matched with its code.
func ExampleErrorReply() {
	body := []byte(`{"error": {"code": "busy", "message": "another operation is running"}}`)
	var reply messages.ErrorReply
	if err := json.Unmarshal(body, &reply); err != nil {
		log.Fatal(err)
	}
	fmt.Println(errors.Is(reply.Error, store.CodeBusy))
	// Output: true
}

func ExampleDecode() {
	sent := messages.Work{Bucket: messages.Bucket{Database: "shop", Table: "orders", Name: "0"}}
	msg, err := messages.Encode(context.Background(), messages.WorkSubject("node1"), sent)
	if err != nil {
		log.Fatal(err)
	}
	work, err := messages.Decode[messages.Work](msg.Data)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(msg.Subject, work.Bucket)
	// Output: tamp.work.node1.compact shop.orders:0
}
