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
# Over HTTP. A batch is one transaction, and a client key is public.
HTTP_BODY = 1_000_000
HTTP_BATCH = 10_000
CLIENT_BATCH = 100
# The default calls a second from one address: more than a worker can answer one by one, and
# with a client key, more than an office full of browsers makes.
RATE = 50_000
CLIENT_RATE = 100
# Sums of squared rewards must stay finite.
REWARD = 1e100
# The year 3000: anything later is a time in milliseconds.
TIME = 32_503_680_000.0
