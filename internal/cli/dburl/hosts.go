package dburl

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const hostaddrVariable = "PGHOSTADDR"

// A host is pgx's attempts to reach one entry of the list of hosts. There are
// two, with TLS and without, if sslmode is prefer or allow. Otherwise there is one.
type host []pgconn.FallbackConfig

// hostsOf undoes pgx's layout, in which the first attempt is part of the config and the others follow in one list.
func hostsOf(c *pgconn.Config) []host {
	hosts := []host{{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}}
	for _, attempt := range c.Fallbacks {
		last := &hosts[len(hosts)-1]
		first := (*last)[0]
		if len(*last) == 1 && first.Host == attempt.Host && (first.TLSConfig == nil) != (attempt.TLSConfig == nil) {
			*last = append(*last, *attempt)
		} else {
			hosts = append(hosts, host{*attempt})
		}
	}
	return hosts
}

func setHosts(c *pgconn.Config, hosts []host) {
	attempts := slices.Concat(hosts...)
	c.Host, c.Port, c.TLSConfig, c.Fallbacks = attempts[0].Host, attempts[0].Port, attempts[0].TLSConfig, nil
	for _, attempt := range attempts[1:] {
		c.Fallbacks = append(c.Fallbacks, &attempt)
	}
}

func (h host) isSocket() bool {
	network, _ := pgconn.NetworkAddress(h[0].Host, h[0].Port)
	return network == "unix"
}

// useAddresses sends each host's attempts to its address. The host's name still
// serves to verify the certificate and to find the password, as pgx has already noted it.
func (d *draft) useAddresses(list string) error {
	hosts, addresses := hostsOf(&d.ConnConfig.Config), strings.Split(list, ",")
	if len(addresses) != len(hosts) {
		return errors.New("want one address for each host")
	}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return errors.New("want IP addresses, with commas between them")
		}
		if hosts[i].isSocket() { // Going on would lose TLS without a word.
			return errors.New("give the server's name as host too")
		}
		for j := range hosts[i] {
			hosts[i][j].Host = address
		}
	}
	setHosts(&d.ConnConfig.Config, hosts)
	return nil
}

// nameHosts returns the string with a host for each hostaddr that has none.
// Given no host, pgx plans for a Unix socket, and so reads none of the TLS parameters.
func nameHosts(connString string) string {
	// Several ports would be an error here, while there is only the one default host.
	probe, err := pgconn.ParseConfig(override(connString, "port", "5432"))
	if err != nil {
		return connString // The caller's own parse will say why.
	}
	_, list := lookUp(probe.RuntimeParams, "hostaddr", hostaddrVariable)
	hosts, names := hostsOf(probe), strings.Split(list, ",")
	// The default host stands for any number of addresses. Other mismatches are for useAddresses to refuse.
	if list == "" || !slices.ContainsFunc(hosts, host.isSocket) || len(hosts) > 1 && len(hosts) != len(names) {
		return connString
	}
	for i, h := range hosts {
		if names[i] == "" || !h.isSocket() {
			names[i] = h[0].Host
		}
	}
	return override(connString, "host", strings.Join(names, ","))
}

// endsWithNoValue matches keyword pairs of which the last has nothing after its "=".
var endsWithNoValue = regexp.MustCompile(`^(?:[^\s=]+\s*=\s*(?:'(?:\\.|[^'\\])*'\s*|(?:\\.|[^\s\\])+\s+))*[^\s=]+\s*=$`)

// override adds a parameter at the end of the string, where it beats any earlier one of its name.
func override(connString, name, value string) string {
	if keywordValue.MatchString(connString) {
		if endsWithNoValue.MatchString(connString) {
			connString += "''" // Or it would take the new pair for its value.
		}
		return connString + " " + name + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
	}
	separator := "&"
	if _, query, found := strings.Cut(afterLogin(connString), "?"); !found {
		separator = "?"
	} else if query == "" || strings.HasSuffix(query, "&") {
		separator = ""
	}
	// In these URLs a "+" is not a space.
	return connString + separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// balanceLoad has each new connection try the hosts, and the addresses of each name, in a random order.
func (d *draft) balanceLoad(mode string) error {
	if mode == "disable" {
		return nil
	}
	if mode != "random" {
		return errors.New("want disable or random")
	}
	d.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		setHosts(&c.Config, shuffled(hostsOf(&c.Config)))
		return nil
	}
	resolve := d.ConnConfig.LookupFunc
	d.ConnConfig.LookupFunc = func(ctx context.Context, name string) ([]string, error) {
		addresses, err := resolve(ctx, name)
		return shuffled(addresses), err
	}
	return nil
}

func shuffled[T any](items []T) []T {
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}
