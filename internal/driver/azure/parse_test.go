package azure

import (
	"reflect"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

// These tests only parse: none makes a request.
const (
	secret = "c2VjcmV0U2VjcmV0U2VjcmV0U2VjcmV0U2VjcmV0cw=="
	keyed  = "AccountName=shop;AccountKey=" + secret
	token  = "sv=2022-11-02&sig=" + secret
)

func inCloud(protocol, suffix string) map[service]string {
	return map[service]string{
		queueService: protocol + "://shop.queue." + suffix,
		tableService: protocol + "://shop.table." + suffix,
		blobService:  protocol + "://shop.blob." + suffix,
	}
}

func onEmulator(base string) address {
	return address{account: DevelopmentAccount, key: DevelopmentKey, endpoints: map[service]string{
		blobService: base + ":10000/devstoreaccount1", queueService: base + ":10001/devstoreaccount1", tableService: base + ":10002/devstoreaccount1",
	}}
}

func TestSettingsAreReadAsPeoplePasteThem(t *testing.T) {
	public := address{account: "shop", key: secret, endpoints: inCloud("https", "core.windows.net")}
	onlyQueue := map[service]string{queueService: "https://q.test/shop"}
	for _, c := range []struct {
		want   address
		inputs []string
	}{
		{public, []string{
			keyed,
			"DefaultEndpointsProtocol=https;" + keyed + ";EndpointSuffix=core.windows.net",
			`"` + keyed + `;"` + "\r\n",
			"\ufeff '" + keyed + "' ",
			"“" + keyed + "”",
			" accountname = SHOP ;; ACCOUNTKEY = \"" + secret + "\" ; ",
			"AccountName=shop\r\nAccountKey=" + secret + "\r\n",
			keyed + ";AccountName=shop;UseDevelopmentStorage=false",
		}},
		{address{account: "shop", key: secret, endpoints: inCloud("http", "core.chinacloudapi.cn")}, []string{
			keyed + ";DefaultEndpointsProtocol=HTTP;EndpointSuffix=Core.ChinaCloudApi.cn",
		}},
		{address{account: "shop", key: secret, endpoints: onlyQueue}, []string{keyed + ";queueendpoint=HTTPS://Q.test/shop/"}},
		{address{sas: "sv=1&sig=a%2Bb", endpoints: onlyQueue}, []string{
			"QueueEndpoint=https://q.test/shop;SharedAccessSignature=sv=1&sig=a%2Bb",
			"QueueEndpoint=https://q.test/shop;FileEndpoint=https://f.test;SharedAccessSignature=?sv=1&amp;sig=a+b",
		}},
		{onEmulator("http://127.0.0.1"), []string{"UseDevelopmentStorage=true", "usedevelopmentstorage=True;"}},
		{onEmulator("http://azurite"), []string{"UseDevelopmentStorage=true;DevelopmentStorageProxyUri=http://azurite/"}},
		{address{account: "shop", endpoints: public.endpoints}, []string{"azure://shop", ` "Azure://Shop/" `}},
		{address{account: "shop", endpoints: inCloud("https", "core.usgovcloudapi.net")}, []string{"azure://shop?endpointsuffix=core.usgovcloudapi.net"}},
		{address{account: "shop", endpoints: onlyQueue}, []string{
			"azure://shop?QueueEndpoint=https://q.test/shop", "azure://shop?QueueEndpoint=https%3A%2F%2Fq.test%2Fshop",
		}},
	} {
		for _, input := range c.inputs {
			if got, err := parse(input); err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("parse(%q) = %v, %v; want %v", input, got, err, c.want)
			}
			if want := !strings.Contains(strings.ToLower(input), urlScheme); IsConnectionString(input) != want {
				t.Errorf("IsConnectionString(%q) is not %t", input, want)
			}
			if text := Describe(input); strings.Contains(text, secret[:8]) || strings.Contains(text, "sig") || !strings.Contains(text, " at ") {
				t.Errorf("Describe(%q) = %q", input, text)
			}
		}
	}
}

func TestFaultySettingsAreRefusedWithTheCauseAndNoSecret(t *testing.T) {
	for input, want := range map[string]string{
		"":                                       "no AccountKey",
		"AccountName=shop":                       "azure://ACCOUNT",
		"AccountKey=" + secret:                   "needs an AccountName",
		keyed + ";QueueEndpont=http://127.0.0.1": `"QueueEndpont" is unknown`,
		keyed + ";QueueEndpoint=":                "QueueEndpoint has no value",
		keyed + ";QueueEndpoint=localhost:10001": "http:// or https://",
		keyed + ";QueueEndpoint=https://q.test/?" + token:                  "SharedAccessSignature",
		keyed + ";QueueEndpoint=https://u:" + secret + "@q.test":           "only a host",
		keyed + ";QueueEndpoint=https://q.test/AccountKey=" + secret:       "semicolon",
		keyed + ";AccountName=other":                                       "twice",
		keyed + ";SharedAccessSignature=" + token:                          "keep one",
		keyed + ";UseDevelopmentStorage=true":                              "keep one",
		keyed + ";DevelopmentStorageProxyUri=http://azurite":               "needs UseDevelopmentStorage",
		keyed + ";DefaultEndpointsProtocol=ftp":                            "https or http",
		keyed + ";EndpointSuffix=https://x":                                "domain",
		"AccountName=shop;" + secret:                                       "part 2",
		"AccountName=shop AccountKey=" + secret:                            "semicolon",
		"AccountName=shop;AccountKey=" + secret[1:]:                        "not base64",
		"AccountName=shop;SharedAccessSignature=" + secret:                 "sig=",
		"SharedAccessSignature=" + token:                                   "add AccountName",
		"AccountName=devstoreaccount1;AccountKey=" + secret:                "emulator",
		"UseDevelopmentStorage=yes":                                        "true or false",
		"UseDevelopmentStorage=true;DevelopmentStorageProxyUri=http://a:1": "no port",
		"azure://":                                 "account's name",
		"azure://shop.queue.core.windows.net":      "account's name",
		"azure://shop:" + secret + "@x":            "account's name",
		"azure://shop?" + token:                    "unknown",
		"azure://shop?QueueEndpoint=http://q.test": "TLS",
	} {
		_, err := parse(input)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error()+Describe(input), secret[2:10]) {
			t.Errorf("parse(%q) = %v; want %q and no secret", input, err, want)
		}
	}
}

func TestAnEndpointThatIsNotNamedBesideOthersIsNeverGuessed(t *testing.T) {
	for _, key := range []string{"BlobEndpoint", "FileEndpoint"} {
		account, err := Open(keyed+";EndpointSuffix=core.windows.net;"+key+"=http://127.0.0.1:1", drivers.Settings{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := account.Queues(); err == nil || !strings.Contains(err.Error(), "no QueueEndpoint") {
			t.Errorf("with only %s, Queues gave %v", key, err)
		}
		if _, err := account.Tables(); err == nil || !strings.Contains(err.Error(), "no TableEndpoint") {
			t.Errorf("with only %s, Tables gave %v", key, err)
		}
	}
}

func TestOtherSettingsAreNoConnectionStrings(t *testing.T) {
	for _, input := range []string{
		"", "bus.db", "sqlite:a;AccountName=b", "redis://h?AccountName=b",
		"Endpoint=sb://ns/;SharedAccessKeyName=a;SharedAccessKey=b", "SharedAccessSignature=x; endpoint=sb://ns/",
	} {
		if IsConnectionString(input) {
			t.Errorf("IsConnectionString(%q) is true", input)
		}
	}
}
