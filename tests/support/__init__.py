"""Servers, proxies and fakes for the tests."""
