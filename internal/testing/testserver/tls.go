package testserver

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// StartRedisTLS runs a server that also listens for TLS, at addr, with a
// certificate that config trusts.
func StartRedisTLS(tb testing.TB) (server *Redis, addr string, config *tls.Config) {
	tb.Helper()
	keyPEM, certPEM := selfSigned(tb)
	file := filepath.Join(tb.TempDir(), "server.pem")
	if err := os.WriteFile(file, append(keyPEM, certPEM...), 0o600); err != nil {
		tb.Fatal(err)
	}
	config = &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(certPEM)
	addr = quietAddr(tb)
	server = StartRedis(tb, "--tls-port", portOf(addr), "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")
	return server, addr, config
}

// selfSigned returns a key, and its certificate for the loopback address.
func selfSigned(tb testing.TB) (keyPEM, certPEM []byte) {
	tb.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		tb.Fatal(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	certPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	keyPEM = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	if err := errors.Join(certErr, keyErr); err != nil {
		tb.Fatal(err)
	}
	return keyPEM, certPEM
}
