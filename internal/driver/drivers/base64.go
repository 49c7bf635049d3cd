package drivers

import "encoding/base64"

// DecodeIfBase64 returns the Body and the Encoded of a delivery from an Azure queue. A
// service must read the text alike whether it polls the queue or a host does.
func DecodeIfBase64(text []byte) (body, encoded []byte) {
	if decoded, err := base64.StdEncoding.AppendDecode(nil, text); err == nil && len(decoded) > 0 {
		return decoded, text
	}
	return text, nil
}
