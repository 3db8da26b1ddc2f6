"""The largest inputs that serving accepts. docs/reference.md lists them."""

ARMS = 2_000
METRICS = 30
CONTEXT_KEYS, CONTEXT_KEY_LENGTH, CONTEXT_BYTES = 100, 100, 8_192
NAME_LENGTH = 200
# Units and keys are indexed, and PostgreSQL refuses index entries above about 2,700 bytes.
UNIT_LENGTH = 512
REASON_LENGTH = 2_000
BATCH = 1_000_000
SPEC_BYTES = 1_000_000
# Sums of squared rewards must stay finite.
REWARD = 1e100
# The year 3000: anything later is a time in milliseconds.
TIME = 32_503_680_000.0
