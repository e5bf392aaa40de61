package webhook_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
)

func TestOptionsThatDoNotFit(t *testing.T) {
	const endpoint = "http://127.0.0.1/"
	refusal := func(_ *webhook.Flusher, err error) error { return err }
	plain := func(opt webhook.Option) error { return refusal(webhook.New(nil, endpoint, opt)) }
	perPath := func(opt webhook.Option) error { return refusal(webhook.NewRouted(nil, endpoint, pathFromHeader, opt)) }
	perCustomer := func(opt webhook.Option) error { return refusal(webhook.NewPerCustomer(directory{}.lookup, opt)) }
	typed := webhook.WithCloudEventsTypeHeader("type")
	for name, errs := range map[string][]error{
		"WithCloudEventsTypeHeader": {plain(typed), perPath(typed), perCustomer(typed), plain(webhook.WithCloudEventsTypeHeader(""))},
		"WithContentTypeHeader":     {plain(webhook.WithContentTypeHeader(""))},
		"WithEndpointConcurrency":   {plain(webhook.WithEndpointConcurrency(1)), perPath(webhook.WithEndpointConcurrency(0))},
		"WithAllowedNetworks": {
			plain(onLoopback), perPath(onLoopback), perCustomer(webhook.WithAllowedNetworks(netip.Prefix{})),
			perCustomer(webhook.WithAllowedNetworks(netip.MustParsePrefix("::ffff:127.0.0.1/128"))),
		},
		"WithTLSConfig":  {plain(webhook.WithTLSConfig(nil))},
		"WithStatus":     {perCustomer(webhook.WithStatus(503, webhook.Unavailable))},
		"NewRouted":      {refusal(webhook.NewRouted(nil, endpoint, nil))},
		"NewPerCustomer": {refusal(webhook.NewPerCustomer(nil))},
	} {
		for i, err := range errs {
			if !errors.Is(err, pgoutbox.ErrInvalidOption) || !strings.Contains(err.Error(), name) {
				t.Errorf("%s, case %d: error %v", name, i, err)
			}
		}
	}
}
