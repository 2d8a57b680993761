package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const minKeyBytes = 16

var errSecretForm = errors.New(`it must be whsec_ and a key in base 64, as from: echo "whsec_$(openssl rand -base64 32)"`)

// signingKeys each sign a request, so that a receiver can change over to a new one.
type signingKeys [][]byte

func parseSecrets(text string) (keys signingKeys, _ error) {
	for secret := range strings.FieldsSeq(text) {
		encoded, prefixed := strings.CutPrefix(secret, "whsec_")
		key, err := base64.StdEncoding.DecodeString(encoded)
		if !prefixed || err != nil {
			return nil, errSecretForm
		}
		if len(key) < minKeyBytes {
			return nil, fmt.Errorf("its key has %d bytes, and needs at least %d", len(key), minKeyBytes)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errSecretForm
	}
	return keys, nil
}

// sign sets the headers of Standard Webhooks. The ID must have no dot, which parts it
// from the timestamp in what is signed.
func (keys signingKeys) sign(h http.Header, id string, at time.Time, body []byte) {
	timestamp := strconv.FormatInt(at.Unix(), 10)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", timestamp)
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	if len(signatures) > 0 {
		h.Set("Webhook-Signature", strings.Join(signatures, " "))
	}
}
