package etcd

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tamp/tamp/pkg/store"
)

func TestEndpointsGetASchemeAndAreListedOnce(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   []string
	}{
		{Config{Endpoints: []string{"a:1", " HTTP://a:1/", "[::1]:2"}}, []string{"http://a:1", "http://[::1]:2"}},
		{Config{Endpoints: []string{"a:1"}, InsecureSkipTLSVerify: true}, []string{"https://a:1"}},
	} {
		got, err := c.config.normalize()
		if err != nil || !slices.Equal(got.Endpoints, c.want) {
			t.Errorf("%q gave %q and %v, want %q", c.config.Endpoints, got.Endpoints, err, c.want)
		}
	}
}

func TestABadConfigIsRefusedWithoutShowingASecret(t *testing.T) {
	one := []string{"a:1"}
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{}, "from 1 to 16"},
		{Config{Endpoints: slices.Repeat(one, MaxMembers+1)}, "from 1 to 16"},
		{Config{Endpoints: []string{"https://root:secret@a:1"}}, "cannot hold a login"},
		{Config{Endpoints: []string{"root:secret"}}, "HOST:PORT"},
		{Config{Endpoints: []string{"a:1", ""}}, "HOST:PORT"},
		{Config{Endpoints: []string{"https://a"}}, "HOST:PORT"},
		{Config{Endpoints: []string{"nats://a:1"}}, "HOST:PORT"},
		{Config{Endpoints: []string{"https://a:1", "http://b:1"}}, "mix http and https"},
		{Config{Endpoints: one, User: "secret"}, "no password"},
		{Config{Endpoints: one, Password: "secret"}, "no user"},
		{Config{Endpoints: one, Cert: "client.pem"}, "both `cert` and `key`"},
		{Config{Endpoints: one, CACert: "config_test.go"}, "holds no certificate"},
		{Config{Endpoints: one, KeepRevisions: 1}, "`drop-revisions`"},
	} {
		_, err := New(c.config)
		if !errors.Is(err, store.CodeInvalid) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v gave %v, want an invalid request that says %q and shows no secret", c.config, err, c.want)
		}
	}
}
