"""Common words that Porter's stemmer would merge with unrelated ones."""

# The first word of each group is the stem of all its words. The lists are model-written.
_GROUPS = (
    # These would become function words: us, on, or, at, it, and, will, out, her, even.
    "use uses used using useful usefulness, one ones, ore ores, ate, its, andes, willing,"
    "outing outings, herring herrings, evening evenings,"
    # Function words that would become names and acronyms: WA, HA, hi, AR, doe, Mai.
    "was, has, his, this, are, does, may, any, yes,"
    # Names and acronyms that would be stemmed as plurals.
    "cplusplus, news, aids, ios, aws, mars, sars, gas gases, bus buses, lens lenses,"
    # Unrelated words with one stem.
    "university universities, universe universes, organic organically,"
    "organize organizes organized organizing organization organizations organizational,"
    "organism organisms, general generally, generic generics, generous generously,"
    "animal animals, anime, experience experiences experienced, community communities,"
    "communism, business businesses, several, customer customers, marketing, united,"
    "important importance, department departments, international internationally,"
    "internal internally, positive positively, earring earrings,"
    "secrete secretes secreted secretion secretions"
)
# Frequent words that are their own stems. Marking them as keywords skips two slower filters.
UNSTEMMED_WORDS = """the of a to and in or by for with it that on an at from be which not as is
    was are this has have had but we you he she i his her their can will if all no so""".split()  # noqa: SIM905


def build_stem_rules() -> list[str]:
    """Return the rules of the `stemmer_override` filter."""
    groups = map(str.split, _GROUPS.split(","))
    return [f"{word} => {group[0]}" for group in groups for word in group]
