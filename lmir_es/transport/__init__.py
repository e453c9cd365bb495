"""Requests to Elasticsearch and OpenSearch: how they are planned, sent, retried and decoded."""
