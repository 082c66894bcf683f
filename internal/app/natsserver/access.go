package natsserver

import (
	"net"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/tamp/tamp/internal/app/advice"
	"github.com/tamp/tamp/pkg/store"
)

// Access says who may connect. Whoever may has every right.
type Access struct {
	User, Password, Token string
	// Cert and Key are PEM files, and make TLS required. ClientCA makes it mutual.
	Cert, Key, ClientCA string
	// Anyone allows an address beyond loopback without authentication.
	Anyone bool
}

// Validate says which settings do not fit together.
func (a Access) Validate() error {
	switch {
	case (a.User == "") != (a.Password == ""):
		return store.WithRemedy(store.Errorf(store.CodeInvalid, "a user and a password need each other"),
			store.Remedy{Kind: advice.RemedyPairLogin})
	case a.User != "" && a.Token != "":
		return store.WithRemedy(store.Errorf(store.CodeInvalid, "give a user or a token, not both"),
			store.Remedy{Kind: advice.RemedyChooseLogin})
	case (a.Cert == "") != (a.Key == ""), a.ClientCA != "" && a.Cert == "":
		return store.WithRemedy(store.Errorf(store.CodeInvalid, "TLS needs both a certificate and a key"),
			store.Remedy{Kind: advice.RemedyPairCertificate})
	}
	return nil
}

func (a Access) authenticates() bool { return a.Password != "" || a.Token != "" || a.ClientCA != "" }

// apply sets where the server listens, and what it asks of clients. It opens no port.
func (a Access) apply(opts *server.Options, address string) error {
	if err := a.Validate(); err != nil {
		return err
	}
	host, portText, err := net.SplitHostPort(address)
	port, errPort := strconv.ParseUint(portText, 10, 16)
	if err != nil || errPort != nil {
		return store.Errorf(store.CodeInvalid, "%q is not an address to listen on; write it like 127.0.0.1:4222", address)
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if !isLoopback(host) && !a.authenticates() && !a.Anyone {
		return store.WithRemedy(store.Errorf(store.CodeInvalid, "%q is not a loopback address, and anyone who reaches it could start jobs and drop tables", address),
			store.Remedy{Kind: advice.RemedyRequireLogin})
	}
	opts.Host, opts.Port = host, int(port)
	if port == 0 {
		opts.Port = server.RANDOM_PORT
	}
	opts.Username, opts.Password, opts.Authorization = a.User, a.Password, a.Token
	if a.Cert == "" {
		return nil
	}
	opts.TLSVerify, opts.TLSTimeout = a.ClientCA != "", (10 * time.Second).Seconds()
	opts.TLSConfig, err = server.GenTLSConfig(&server.TLSConfigOpts{CertFile: a.Cert, KeyFile: a.Key, CaFile: a.ClientCA, Verify: opts.TLSVerify})
	if err != nil {
		return store.Errorf(store.CodeInvalid, "cannot use the TLS files: %w", err)
	}
	return nil
}

func isLoopback(host string) bool { return net.ParseIP(host).IsLoopback() }
