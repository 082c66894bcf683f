package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/pflag"

	"github.com/tamp/tamp/internal/app/natsserver"
)

// accessFlags have names of their own, so that one configuration can serve a server and its clients.
func accessFlags(flags *pflag.FlagSet, access *natsserver.Access) {
	nameFlag(flags, &access.User, "listen-user", "NAME", "require this user of NATS clients")
	parsedFlag(flags, &access.Password, "listen-password", "SECRET", parseSecret, "and this password; prefer $TAMP_LISTEN_PASSWORD, which ps does not show")
	parsedFlag(flags, &access.Token, "listen-token", "SECRET", parseSecret, "or require this token; prefer $TAMP_LISTEN_TOKEN")
	nameFlag(flags, &access.Cert, "listen-tlscert", "FILE", "require TLS, with this server certificate")
	nameFlag(flags, &access.Key, "listen-tlskey", "FILE", "its private key")
	nameFlag(flags, &access.ClientCA, "listen-tlsca", "FILE", "require client certificates from these authorities")
	flags.BoolVar(&access.Anyone, "listen-no-auth", false, "listen beyond loopback without authentication")
}

func parseSecret(text string) (string, error) {
	if text = withoutLineEnd(text); text == "" {
		return "", errors.New("it is empty; give a value, or leave the flag out")
	}
	return text, nil
}

func checkAccess(access natsserver.Access) error {
	return cmp.Or(access.Validate(),
		checkFile("listen-tlscert", access.Cert), checkFile("listen-tlskey", access.Key), checkFile("listen-tlsca", access.ClientCA))
}
