"""The limits of a run, and the names that are reserved."""

MAX_NAMES = 10_000
MAX_PARAMS = 1_000
MAX_NAME_LENGTH = 256
MAX_STEP = 2**53

# The one key of a run's provenance that leaves its host.
COMMIT = "git.commit"
# The label of a fold's run that holds its test size over its training size.
TEST_TRAIN_RATIO = "test_train_ratio"

# The Prometheus schema's own labels, and `instance`, which Prometheus sets.
RESERVED_LABELS = frozenset(
    {"job", "run", "metric", "state", "schema", "stop_reason", "param", "value"}
    | {"via", "attempt", "instance"}
)
