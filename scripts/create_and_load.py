"""Create an index and load it: python scripts/create_and_load.py NAME PATH..."""

import sys

import lmir_es

if len(sys.argv) < 3:
    sys.exit(__doc__)
name, *paths = sys.argv[1:]
try:
    with lmir_es.connect() as cluster:
        cluster.create_index(name)
        print(f"Loaded {cluster.load(name, *paths).loaded:,} documents into {name}.")
except lmir_es.LmirError as error:
    sys.exit(str(error))
