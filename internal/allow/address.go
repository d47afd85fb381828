package allow

import (
	"net/netip"
	"slices"
)

var (
	nat64       = netip.MustParsePrefix("64:ff9b::/96")
	globalIPv6  = netip.MustParsePrefix("2000::/3")
	sharedRange = netip.MustParsePrefix("100.64.0.0/10")

	metadata = []netip.Addr{
		netip.MustParseAddr("169.254.169.254"),
		netip.MustParseAddr("168.63.129.16"),   // Azure
		netip.MustParseAddr("100.100.100.200"), // Alibaba Cloud
		netip.MustParseAddr("fd00:ec2::254"),   // AWS
	}

	reserved = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),       // this network
		netip.MustParsePrefix("192.0.0.0/24"),    // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),    // documentation
		netip.MustParsePrefix("192.88.99.0/24"),  // 6to4 relays
		netip.MustParsePrefix("198.18.0.0/15"),   // benchmarking
		netip.MustParsePrefix("198.51.100.0/24"), // documentation
		netip.MustParsePrefix("203.0.113.0/24"),  // documentation
		netip.MustParsePrefix("240.0.0.0/4"),     // future use, and broadcast
		netip.MustParsePrefix("2001::/23"),       // protocol assignments, Teredo among them
		netip.MustParsePrefix("2001:db8::/32"),   // documentation
		netip.MustParsePrefix("2002::/16"),       // 6to4
		netip.MustParsePrefix("3fff::/20"),       // documentation
	}
)

// canonicalAddr unmaps an IPv4 address, and drops a zone that selects nothing.
func canonicalAddr(addr netip.Addr) netip.Addr {
	addr = addr.Unmap()
	if !addr.IsLinkLocalUnicast() {
		return addr.WithZone("")
	}
	return addr
}

// isLocal reports whether a canonical address depends on the machine that dials it.
func isLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || addr.IsLinkLocalUnicast()
}

// restriction says what keeps a canonical address from being public, as in
// "a loopback address". It is empty for a public address.
func restriction(addr netip.Addr) string {
	switch {
	case nat64.Contains(addr):
		// On a network with only IPv6, this is how all IPv4 hosts are reached.
		return restriction(netip.AddrFrom4([4]byte(addr.AsSlice()[12:])))
	case slices.Contains(metadata, addr):
		return "a cloud metadata address"
	case addr.IsLoopback():
		return "a loopback address"
	case addr.IsPrivate(), sharedRange.Contains(addr):
		return "a private address"
	case addr.IsLinkLocalUnicast():
		return "a link-local address"
	case addr.IsMulticast():
		return "a multicast address"
	case !addr.Is4() && !globalIPv6.Contains(addr),
		slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(addr) }):
		return "a reserved address"
	}
	return ""
}
