"""Limits on input, set well above real use, so that invalid input is rejected quickly."""

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024  # also the limit on one line or JSON value of any file
MAX_DOCUMENT_LINES = 1_000_000  # of a TREC document or a quoted cell
MAX_ID_BYTES = 512  # the engines' limit on _id
MAX_NESTING = 20  # the engines' default index.mapping.depth.limit
MAX_GRADE = 1_000_000  # trec_eval allocates a counter for every grade up to the highest
MAX_QUERY_CHARS = 1_000_000
MAX_QUERY_TERMS = 50_000
MAX_K = 100_000
MAX_SPEC_CHARS = 1000
MAX_WORKBOOK_BYTES = 1 << 30  # uncompressed; a sheet is read into memory
MAX_DIGITS = 4000  # of an integer; Python's own limit is 4,300
DOUBLE_INTEGER_LIMIT = 2**53  # from here on, a double cannot represent every integer
MAX_WINDOW = 1000  # hits that `search_body` reranks
DEFAULT_WINDOW = 50
