package azure

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
)

var (
	signature = regexp.MustCompile(`(?i)\bsig(=|%3D)[^&\s"]*`)
	errorCode = regexp.MustCompile(`^\w{1,64}$`)
)

// Answer returns the status and the error code with which the service refused
// a request, or 0 and "" if err is no such answer.
func Answer(err error) (status int, code string) {
	if answer, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return answer.StatusCode, answer.ErrorCode
	}
	return 0, ""
}

// Code returns the error code of [Answer].
func Code(err error) string {
	_, code := Answer(err)
	return code
}

// explained shows one clean line and keeps a cause that holds no secret.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// Explain turns an error of the SDK, which may span lines and quote a signed
// URL, into one line that starts with the action. Nil stays nil.
func Explain(action string, err error) error {
	if err == nil {
		return nil
	}
	if status, code := Answer(err); status != 0 {
		// The body is left out: it can echo the request's signature.
		if !errorCode.MatchString(code) {
			code = http.StatusText(status)
		}
		return fmt.Errorf("%s: Azure Storage answered %d %s; %s", action, status, code, cure(status, code))
	}
	text := err.Error()
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
		text = fmt.Sprintf("no answer from %s: %v", host(failed.URL), err)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			text += "; check the endpoint, or start Azurite"
		}
	}
	text = signature.ReplaceAllString(strings.Join(strings.Fields(text), " "), "sig=REDACTED")
	if signature.MatchString(err.Error()) {
		err = nil
	}
	return &explained{text: action + ": " + text, cause: err}
}

func cure(status int, code string) string {
	switch {
	case strings.HasSuffix(code, "BeingDeleted"):
		return "the name is free again some time after a deletion, so try later"
	case code == "AuthorizationPermissionMismatch":
		return "give the identity the Storage Queue, Table or Blob Data Contributor role, or the SAS this permission"
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return "check the key, the SAS's expiry and scope or the identity's roles, then this machine's clock and the account's firewall"
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		return "the account is busy or unavailable, so try later or lower the load"
	case status >= http.StatusInternalServerError:
		return "try again"
	case status == http.StatusConflict || status == http.StatusPreconditionFailed:
		return "something else changed or holds it, so try again"
	}
	return "check the name, and that the endpoint is the right service of a general-purpose storage account"
}
