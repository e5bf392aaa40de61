package dburl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

func (d *draft) tlsConfigs() []*tls.Config {
	var configs []*tls.Config
	for _, attempt := range slices.Concat(hostsOf(&d.ConnConfig.Config)...) {
		if attempt.TLSConfig != nil {
			configs = append(configs, attempt.TLSConfig)
		}
	}
	return configs
}

// requireTLS is the old spelling of sslmode=require.
func (d *draft) requireTLS(value string) error {
	if !strings.HasPrefix(value, "1") {
		return nil
	}
	d.dropPlainAttempts()
	if slices.ContainsFunc(hostsOf(&d.ConnConfig.Config), func(h host) bool { return h[0].TLSConfig == nil && !h.isSocket() }) {
		return errors.New("it contradicts sslmode=disable; leave out one or the other")
	}
	return nil
}

// dropPlainAttempts leaves only the attempt with TLS to each host that has both kinds.
func (d *draft) dropPlainAttempts() {
	hosts := hostsOf(&d.ConnConfig.Config)
	for i, h := range hosts {
		if len(h) > 1 {
			hosts[i] = slices.DeleteFunc(h, func(attempt pgconn.FallbackConfig) bool { return attempt.TLSConfig == nil })
		}
	}
	setHosts(&d.ConnConfig.Config, hosts)
}

func parseTLSVersion(name string) (uint16, error) {
	version, known := map[string]uint16{
		"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
	}[strings.ToLower(name)]
	if !known {
		return 0, errors.New("want TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3")
	}
	return version, nil
}

func (d *draft) oldestTLS(name string) error {
	version, err := parseTLSVersion(name)
	if err != nil {
		return err
	}
	for _, config := range d.tlsConfigs() {
		config.MinVersion = version
	}
	return nil
}

func (d *draft) newestTLS(name string) error {
	version, err := parseTLSVersion(name)
	if err != nil {
		return err
	}
	for _, config := range d.tlsConfigs() {
		// No handshake could succeed, and with sslmode=prefer pgx would go on without TLS.
		if version < cmp.Or(config.MinVersion, tls.VersionTLS12) {
			return errors.New("it is below ssl_min_protocol_version, which is TLSv1.2 by default")
		}
		config.MaxVersion = version
	}
	return nil
}

// refuseRevocationLists lets them pass where no certificate is verified, since they then protect nothing.
func (d *draft) refuseRevocationLists(string) error {
	// For verify-ca, pgx turns off Go's verification and does its own.
	verifies := func(c *tls.Config) bool { return !c.InsecureSkipVerify || c.VerifyPeerCertificate != nil }
	if slices.ContainsFunc(d.tlsConfigs(), verifies) {
		return errors.New("this command cannot check for revoked certificates; leave it out to connect without that check")
	}
	return nil
}

// refusePeerCheck lets it pass over TCP, where libpq ignores it too.
func (d *draft) refusePeerCheck(string) error {
	if slices.ContainsFunc(hostsOf(&d.ConnConfig.Config), host.isSocket) {
		return errors.New("this command cannot check who owns a Unix socket; leave it out, or connect over TCP with sslmode=verify-full")
	}
	return nil
}

func refuseGSSEncryption(_ *draft, mode string) error {
	switch mode {
	case "disable", "prefer":
		return nil
	case "require":
		return errors.New("this command has no GSSAPI encryption; leave it out, and encrypt with sslmode=verify-full")
	}
	return errors.New("want disable or prefer")
}

func refuseSCRAMKeys(*draft, string) error {
	return errors.New("this command cannot log in with SCRAM keys; give a password instead")
}

// refuseOAuthWhenAsked waits for the server, which chooses the way to log in and may want a password.
func (d *draft) refuseOAuthWhenAsked(string) error {
	d.ConnConfig.OAuthTokenProvider = func(context.Context) (string, error) {
		return "", errors.New("oauth_issuer: this command cannot log in with OAuth; use a role with a password or a certificate")
	}
	return nil
}
