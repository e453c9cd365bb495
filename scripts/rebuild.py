"""Rebuild behind an alias with no downtime: python scripts/rebuild.py ALIAS PATH..."""

import sys

import lmir_es

if len(sys.argv) < 3:
    sys.exit(__doc__)
alias, *paths = sys.argv[1:]
try:
    with lmir_es.connect() as cluster:
        print(f"{alias} now points to {cluster.rebuild(alias, *paths).index}.")
except lmir_es.LmirError as error:
    sys.exit(str(error))
