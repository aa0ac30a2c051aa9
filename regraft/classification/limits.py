"""The sizes past which a step takes less of the data, so that its memory and disk stay bounded."""

# Joined vectors are five times as long.
MAX_JOINED_EXAMPLES = 100_000
# Some heads pass over them hundreds of times.
MAX_FITTED_EXAMPLES = 200_000
# Their vectors lie on the disk, and their names in memory.
MAX_AUDITED_EXAMPLES = 1_500_000
# Those of all the examples that a head is fitted on, or audited, are held in memory a few times over.
MAX_NGRAMS = 20_000_000
