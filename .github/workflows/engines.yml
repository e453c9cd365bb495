name: Engines

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  integration:
    name: ${{ matrix.image }}, client ${{ matrix.client }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # Client 9 refuses server 8, and either client refuses OpenSearch.
        include:
          - { image: "elasticsearch:8.19.25", client: 8 }
          - { image: "elasticsearch:9.5.5", client: 8 }
          - { image: "elasticsearch:9.5.5", client: 9 }
          - { image: "opensearchproject/opensearch:2.19.1", client: 9 }
          - { image: "opensearchproject/opensearch:3.5.0", client: 9 }
    env:
      CLIENT: ${{ matrix.client }}
      LMIR_ES_TEST_IMAGE: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: pip install --constraint constraints.txt --editable '.[test]' "elasticsearch==$CLIENT.*"
      - run: docker pull "$LMIR_ES_TEST_IMAGE"
      - name: By URL
        run: python -m pytest -m integration
      - name: Through the Elasticsearch client, sync and async
        if: startsWith(matrix.image, 'elasticsearch')
        run: >-
          LMIR_ES_TEST_CLIENT=1 python -m pytest
          tests/integration/test_connecting.py tests/integration/test_contract.py
          tests/integration/test_scores.py tests/integration/test_indices.py
