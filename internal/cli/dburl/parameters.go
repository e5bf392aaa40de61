package dburl

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A parameter is one that libpq knows and pgx does not. pgx would send it to the
// server as a setting, and the server would refuse the connection.
type parameter struct {
	name string
	// variable is where libpq looks when the string and its service leave the parameter out.
	variable string
	// apply is called for a value that is not empty. Its error must not quote the value.
	apply func(d *draft, value string) error
}

// parameters completes pgx's list, up to PostgreSQL 18. They are applied in this order.
var parameters = []parameter{
	{"fallback_application_name", "", (*draft).nameApplication},

	// hosts.go
	{"hostaddr", hostaddrVariable, (*draft).useAddresses},
	{"load_balance_hosts", "PGLOADBALANCEHOSTS", (*draft).balanceLoad},

	// socket.go
	{"keepalives", "", number((*draft).keepAlive)},
	{"keepalives_idle", "", number((*draft).keepAliveIdle)},
	{"keepalives_interval", "", number((*draft).keepAliveInterval)},
	{"keepalives_count", "", number((*draft).keepAliveCount)},
	{"tcp_user_timeout", "", number((*draft).userTimeout)},

	// security.go
	{"requiressl", "", (*draft).requireTLS},
	{"ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", (*draft).oldestTLS},
	{"ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", (*draft).newestTLS},
	{"sslcrl", "PGSSLCRL", (*draft).refuseRevocationLists},
	{"sslcrldir", "PGSSLCRLDIR", (*draft).refuseRevocationLists},
	{"requirepeer", "PGREQUIREPEER", (*draft).refusePeerCheck},
	{"gssencmode", "PGGSSENCMODE", refuseGSSEncryption},
	{"scram_client_key", "", refuseSCRAMKeys},
	{"scram_server_key", "", refuseSCRAMKeys},
	{"oauth_issuer", "", (*draft).refuseOAuthWhenAsked},

	{"replication", "", refuseReplication},

	// These tune ways to log in that the command lacks, and it says so if a server asks for one.
	{"gsslib", "", ignore},
	{"gssdelegation", "", ignore},
	{"oauth_client_id", "", ignore},
	{"oauth_client_secret", "", ignore},
	{"oauth_scope", "", ignore},
	// No supported server compresses, and a log of the keys is only for debugging.
	{"sslcompression", "", ignore},
	{"sslkeylogfile", "", ignore},
}

// draft is a config on its way from pgx's parser to the caller.
type draft struct {
	*pgxpool.Config
	dialer net.Dialer
}

// applyParameters takes libpq's parameters out of the settings for the server, and acts on them.
func applyParameters(cfg *pgxpool.Config) error {
	d := &draft{Config: cfg, dialer: net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true}}}
	settings := cfg.ConnConfig.RuntimeParams
	for _, p := range parameters {
		source, value := lookUp(settings, p.name, p.variable)
		delete(settings, p.name)
		if value == "" {
			continue
		}
		if err := p.apply(d, value); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	// Unlike the parameter, this variable yields to sslmode=disable.
	if strings.HasPrefix(os.Getenv("PGREQUIRESSL"), "1") {
		d.dropPlainAttempts()
	}
	d.dialer.Timeout = cfg.ConnConfig.ConnectTimeout
	cfg.ConnConfig.DialFunc = d.dialer.DialContext
	return nil
}

// lookUp returns a parameter's value, and the name under which the user gave it.
func lookUp(settings map[string]string, name, variable string) (source, value string) {
	if value, given := settings[name]; given {
		return name, value
	}
	return variable, os.Getenv(variable)
}

func ignore(*draft, string) error { return nil }

func (d *draft) nameApplication(name string) error {
	if settings := d.ConnConfig.RuntimeParams; settings["application_name"] == "" {
		settings["application_name"] = name
	}
	return nil
}

func refuseReplication(_ *draft, value string) error {
	switch strings.ToLower(value) {
	case "false", "off", "no", "0":
		return nil
	}
	return errors.New("the outbox needs an ordinary connection; leave the parameter out")
}
