package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/berth/berth/internal/allow"
)

const (
	clockSkew    = time.Hour
	certLifetime = 365 * 24 * time.Hour
)

// An Authority signs the certificates that a proxy shows to one sandbox.
type Authority struct{ cert *tls.Certificate }

// NewAuthority returns an authority for any host, as PEM with its key. It suits
// a sandbox that has to trust it before the secrets' hosts are known.
func NewAuthority() (string, error) {
	a, err := newAuthority(authorityTemplate())
	if err != nil {
		return "", err
	}
	key, err := x509.MarshalPKCS8PrivateKey(a.cert.PrivateKey)
	if err != nil {
		return "", fmt.Errorf("encode the key of the proxy's certificate authority: %w", err)
	}
	return string(a.Certificate()) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), nil
}

// ParseAuthority reads what [NewAuthority] returned.
func ParseAuthority(text string) (*Authority, error) {
	cert, err := tls.X509KeyPair([]byte(text), []byte(text))
	if err != nil {
		return nil, fmt.Errorf("read the proxy's certificate authority: %w", err)
	}
	return &Authority{&cert}, nil
}

func newAuthority(template *x509.Certificate) (*Authority, error) {
	cert, err := issue(template, nil)
	if err != nil {
		return nil, fmt.Errorf("make the proxy's certificate authority: %w", err)
	}
	return &Authority{cert}, nil
}

// Certificate returns, as PEM, what the sandbox must trust.
func (a *Authority) Certificate() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.cert.Leaf.Raw})
}

// certify gives each site a certificate from ca, and returns ca's own as PEM.
// For nil it makes an authority for those sites alone, and forgets its key.
func certify(sites map[allow.Target]*site, ca *Authority) (_ []byte, err error) {
	if ca == nil {
		if ca, err = newAuthority(constrainedTemplate(sites)); err != nil {
			return nil, err
		}
	}
	for target, s := range sites {
		template := &x509.Certificate{
			Subject:     pkix.Name{Organization: []string{"Berth egress proxy"}},
			KeyUsage:    x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		if addr, err := netip.ParseAddr(target.Host); err == nil {
			template.IPAddresses = []net.IP{addr.AsSlice()}
		} else {
			template.DNSNames = []string{target.Host}
		}
		cert, err := issue(template, ca.cert)
		if err != nil {
			return nil, fmt.Errorf("make a certificate for %s: %w", target, err)
		}
		s.tls = &tls.Config{Certificates: []tls.Certificate{*cert}, NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12}
	}
	return ca.Certificate(), nil
}

func authorityTemplate() *x509.Certificate {
	return &x509.Certificate{
		Subject:        pkix.Name{CommonName: "Berth session authority"},
		KeyUsage:       x509.KeyUsageCertSign,
		IsCA:           true,
		MaxPathLenZero: true,
	}
}

func constrainedTemplate(sites map[allow.Target]*site) *x509.Certificate {
	ca := authorityTemplate()
	ca.PermittedDNSDomainsCritical = true
	for target := range sites {
		if addr, err := netip.ParseAddr(target.Host); err == nil {
			ca.PermittedIPRanges = append(ca.PermittedIPRanges, &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())})
		} else {
			ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, target.Host)
		}
	}
	// A kind of name that has no constraint would be unrestricted.
	if ca.PermittedDNSDomains == nil {
		ca.PermittedDNSDomains = []string{"invalid"}
	}
	if ca.PermittedIPRanges == nil {
		ca.ExcludedIPRanges = []*net.IPNet{
			{IP: make(net.IP, net.IPv4len), Mask: make(net.IPMask, net.IPv4len)},
			{IP: make(net.IP, net.IPv6len), Mask: make(net.IPMask, net.IPv6len)},
		}
	}
	return ca
}

// issue makes a key and its certificate, which is self-signed if ca is nil.
func issue(template *x509.Certificate, ca *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	now := time.Now()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(certLifetime)
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}
