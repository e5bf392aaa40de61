package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
)

var errNotPublic = errors.New("the address is not public, and WithAllowedNetworks does not allow it")

var (
	// globalIPv6 is the only part of IPv6 from which public addresses are given out.
	// The rest has the unspecified, loopback, unique-local, link-local, site-local and
	// multicast addresses, local NAT64, and the old ways of embedding IPv4.
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	// nat64 is how a host with only IPv6 reaches the IPv4 address in the last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")

	// specialNetworks follows IANA's special-purpose registries, for IPv4 and for
	// globalIPv6. A few of their entries can be reached from the internet, but those
	// are anycast services of the network itself, where no customer has a server.
	specialNetworks = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),        // "this network"; 0.0.0.0 reaches this host
		netip.MustParsePrefix("10.0.0.0/8"),       // private
		netip.MustParsePrefix("100.64.0.0/10"),    // carrier-grade NAT
		netip.MustParsePrefix("127.0.0.0/8"),      // loopback
		netip.MustParsePrefix("168.63.129.16/32"), // not IANA's: Azure serves each machine's own platform here
		netip.MustParsePrefix("169.254.0.0/16"),   // link-local, with the clouds' metadata services
		netip.MustParsePrefix("172.16.0.0/12"),    // private
		netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),     // documentation
		netip.MustParsePrefix("192.31.196.0/24"),  // AS112
		netip.MustParsePrefix("192.52.193.0/24"),  // multicast tunnels
		netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
		netip.MustParsePrefix("192.168.0.0/16"),   // private
		netip.MustParsePrefix("192.175.48.0/24"),  // AS112
		netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking
		netip.MustParsePrefix("198.51.100.0/24"),  // documentation
		netip.MustParsePrefix("203.0.113.0/24"),   // documentation
		netip.MustParsePrefix("224.0.0.0/4"),      // multicast
		netip.MustParsePrefix("240.0.0.0/4"),      // reserved, and broadcast

		netip.MustParsePrefix("2001::/23"),         // protocol assignments, such as Teredo
		netip.MustParsePrefix("2001:db8::/32"),     // documentation
		netip.MustParsePrefix("2002::/16"),         // 6to4, which tunnels to any IPv4 address
		netip.MustParsePrefix("2620:4f:8000::/48"), // AS112
		netip.MustParsePrefix("3fff::/20"),         // documentation
	}
)

// isPublic reports whether addr is an ordinary address on the internet.
func isPublic(addr netip.Addr) bool {
	if addr.Zone() != "" {
		return false // A zone names one of this host's own links.
	}
	if addr = addr.Unmap(); nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return (addr.Is4() || globalIPv6.Contains(addr)) && !within(specialNetworks, addr)
}

func within(networks []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// addressGuard keeps requests to customers' URLs out of the sender's own network.
type addressGuard struct {
	allowed []netip.Prefix // although not public
}

func (g addressGuard) permits(addr netip.Addr) bool {
	return isPublic(addr) || within(g.allowed, addr.WithZone("").Unmap())
}

// control is a [net.Dialer]'s ControlContext. The dialer calls it just before it
// connects, with the very address that it will use. A check of the URL's host would
// not do, since the name could resolve to something else a moment later.
func (g addressGuard) control(_ context.Context, _, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return fmt.Errorf("%w: %w", errNotPublic, err)
	}
	if !g.permits(to.Addr()) {
		return errNotPublic
	}
	return nil
}
