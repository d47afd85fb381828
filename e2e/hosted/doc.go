// Package hosted holds the black-box tests of the hosted service: they run
// "coordinator serve", and use it over HTTP as its tenants and its operator would.
package hosted
