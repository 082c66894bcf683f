package advice

import "github.com/tamp/tamp/pkg/store"

// These kinds of remedy are for the settings of the embedded NATS server. No library returns
// them and no service sends them, so they are not part of package store.
const (
	RemedyPairLogin       store.RemedyKind = "pair_login"       // give the embedded server both a user and a password
	RemedyChooseLogin     store.RemedyKind = "choose_login"     // give the embedded server a user or a token
	RemedyPairCertificate store.RemedyKind = "pair_certificate" // give the embedded server both a certificate and a key
	RemedyRequireLogin    store.RemedyKind = "require_login"    // make the embedded server ask for a login
	RemedyChooseData      store.RemedyKind = "choose_data"      // choose another data directory
	RemedyChoosePort      store.RemedyKind = "choose_port"      // listen on a free port
)
