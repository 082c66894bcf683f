package etcd

import (
	"context"
	"errors"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tamp/tamp/internal/base/text"
	"github.com/tamp/tamp/pkg/store"
)

// maxCause limits the text of etcd's error in a message, so that the advice after it
// survives when the operation's record clips the message.
const maxCause = 200

// errNoAnswer is a request that ran out of time on a connection that works. A member
// behaves so while it is being defragmented.
var errNoAnswer = store.Errorf(store.CodeUnavailable, "no answer within {command-timeout}")

// isEtcdError reports whether err is the given error of rpctypes, in either of its forms.
func isEtcdError(err, target error) bool { return errors.Is(rpctypes.Error(err), target) }

// isDenied reports whether the user lacks a permission. etcd 3.4 words that in its own way for
// a maintenance request.
func isDenied(err error) bool {
	return isEtcdError(err, rpctypes.ErrPermissionDenied) || isEtcdError(err, rpctypes.ErrUserNotFound) ||
		status.Convert(err).Message() == "auth: permission denied"
}

// explain turns the error of a request into one with a code, the cause and, where the cause
// shows it, the way out. It never names the user, because a mistyped one can hold the password.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case isEtcdError(err, rpctypes.ErrAuthFailed):
		return store.Errorf(store.CodePermission, "etcd refused the login; check the user and the password")
	case isEtcdError(err, rpctypes.ErrUserEmpty), status.Convert(err).Message() == "auth: user name is empty":
		return store.Errorf(store.CodePermission, "etcd asks for a login; give {user}, or set ETCDCTL_USER")
	case isDenied(err):
		return store.Errorf(store.CodePermission, "etcd denied permission; give {user} a user that has the root role")
	case isEtcdError(err, rpctypes.Error(rpctypes.ErrGRPCNotSupportedForLearner)):
		return store.Errorf(store.CodeInvalid, "it is a learner, which does not list the members; give the URL of a voting member")
	case errors.Is(err, context.DeadlineExceeded), status.Code(err) == codes.DeadlineExceeded:
		return errNoAnswer
	case errors.Is(err, context.Canceled), status.Code(err) == codes.Canceled:
		return context.Canceled
	}
	cause := status.Convert(err).Message()
	cause = strings.TrimPrefix(cause, "connection error: desc = ")
	cause = strings.Trim(cause, `"`)
	cause = strings.TrimPrefix(cause, "transport: ")
	cause = strings.TrimPrefix(cause, "Error while dialing: ")
	advice := adviceFor(cause)
	return store.Errorf(store.CodeUnavailable, "%s%s", text.Clip(cause, maxCause), advice)
}

// adviceFor returns the way out of a failed connection, or nothing. It goes by the text,
// because gRPC keeps nothing else of the cause.
func adviceFor(cause string) string {
	has := func(part string) bool { return strings.Contains(cause, part) }
	switch {
	case has("unknown authority"):
		return "; give {cacert} the authority that signed etcd's certificate"
	case has("x509:"):
		return "; use a host name that etcd's certificate is valid for"
	case has("remote error: tls:"):
		return "; give {cert} and {key} a client certificate that etcd trusts"
	case has("does not look like a TLS handshake"), has("handshake failed: EOF"):
		return "; if etcd serves no TLS there, use http://"
	case has("server preface") && has("closed network connection"): // The client has given up waiting.
		return "; it accepts connections and does not answer within {dial-timeout}, so it may be frozen or overloaded"
	case has("server preface"), has("broken pipe"), has("connection reset"):
		return "; check that this is etcd's client port, and whether it needs https://, or {cert} and {key}"
	}
	return ""
}
