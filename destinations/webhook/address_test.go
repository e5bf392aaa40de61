package webhook

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

// The addresses in this file are only classified. Nothing connects to them.

func TestWhichAddressesArePublic(t *testing.T) {
	// A range is given by its two ends, and its neighbours are among the public ones.
	notPublic := `
		0.0.0.0 0.255.255.255  10.0.0.0 10.255.255.255  100.64.0.0 100.127.255.255  127.0.0.0 127.255.255.255
		168.63.129.16  169.254.0.0 169.254.255.255  172.16.0.0 172.31.255.255  192.0.0.0 192.0.0.255
		192.0.2.0 192.0.2.255  192.31.196.0 192.31.196.255  192.52.193.0 192.52.193.255  192.88.99.0 192.88.99.255
		192.168.0.0 192.168.255.255  192.175.48.0 192.175.48.255  198.18.0.0 198.19.255.255
		198.51.100.0 198.51.100.255  203.0.113.0 203.0.113.255  224.0.0.0 239.255.255.255  240.0.0.0 255.255.255.255
		:: ::1 ::8.8.8.8 ::ffff:0:8.8.8.8 64:ff9b:1::808:808 64:ff9b::1:808:808 100:: 100:0:0:1:: 1fff:ffff:: 4000:: 5f00::
		2001:: 2001:1ff:ffff::  2001:db8:: 2001:db8:ffff::  2002:: 2002:7f00:1:: 2002:808:808:: 2002:ffff::
		2620:4f:8000:: 2620:4f:8000:ffff::  3fff:: 3fff:fff:ffff::
		fc00:: fdff:: fe80::1 febf:: fec0::1 ff02::1 ff0e::1  fe80::1%eth0 2600::1%eth0 ::ffff:8.8.8.8%eth0`
	public := `
		1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 168.63.129.17
		169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 191.255.255.255 192.0.1.0 192.0.3.0 192.31.197.0
		192.52.192.255 192.88.98.255 192.167.255.255 192.169.0.0 192.175.49.0 198.17.255.255 198.20.0.0
		198.51.101.0 203.0.112.255 223.255.255.255
		2000:: 2001:200:: 2001:db7:ffff:: 2001:db9:: 2003:: 2600::1 2620:4f:8001:: 3fff:1000::`

	for want, list := range map[bool]string{false: notPublic, true: public} {
		for text := range strings.FieldsSeq(list) {
			forms := []string{text}
			if netip.MustParseAddr(text).Is4() {
				forms = append(forms, "::ffff:"+text, "64:ff9b::"+text)
			}
			for _, form := range forms {
				if got := isPublic(netip.MustParseAddr(form)); got != want {
					t.Errorf("isPublic(%s) = %v", form, got)
				}
			}
		}
	}
	if isPublic(netip.Addr{}) {
		t.Error("the zero address is public")
	}
}

func TestAllowedNetworksAddOnlyThemselves(t *testing.T) {
	guard := addressGuard{allowed: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")}}
	for text, want := range map[string]bool{
		"10.1.2.3": true, "::ffff:10.1.2.3": true, "fd00:1::5": true, "fd00:1::5%eth0": true, "11.0.0.1": true,
		"10.2.0.0": false, "64:ff9b::10.1.2.3": false, "fd00:2::5": false, "127.0.0.1": false,
	} {
		if got := guard.permits(netip.MustParseAddr(text)); got != want {
			t.Errorf("permits(%s) = %v", text, got)
		}
	}
}

// net/http sends nothing for loopback through the environment's proxy, so no request could show this.
func TestCustomersAreNotReachedThroughAProxy(t *testing.T) {
	f, err := NewPerCustomer(func(context.Context, *pgoutbox.Message) (Endpoint, error) { return Endpoint{}, nil })
	if err != nil {
		t.Fatal(err)
	}
	if f.client.Transport.(*http.Transport).Proxy != nil {
		t.Error("the transport has a proxy")
	}
}
