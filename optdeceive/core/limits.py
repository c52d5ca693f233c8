"""The limits on input, each set well above real use. docs/files.md lists them."""

from optdeceive.core.errors import InputError

DOCUMENT_BYTES = 4 * 2**20
DOCUMENT_VALUES = 1_000_000
DOCUMENT_DEPTH = 32
FILE_BYTES = 4 * 2**30
UNPACKED_BYTES = 32 * 2**20  # always allowed; beyond it the ratio applies
UNPACKED_RATIO = 200
SHEET_CELLS = 50_000_000
STATES = 10_000_000
TRANSITIONS = 100_000_000
HORIZON = 1_000_000
SAMPLE_STEPS = 10_000_000
LAZY_ROWS = 4_000_000
OBSERVATIONS = 1_000_000  # of one subject
ENTANGLED = 10_000  # observations whose pairs are all held at once
GRAPH_NODES = 3_000
DRAWS = 10_000_000
PROBES = 20_000
GOODS = 100  # of a masking agent
EXACT_PROBES = 1_000  # in the exact model of a mask, which holds every pair
GLOBAL_PROBES = 100
SIMULATED_STEPS = 100_000
COMPONENTS = 10_000  # of a simulator's state
HAZARDS = 1_000
ROLLOUTS = 200_000_000
POINTS = 10_000  # of a frontier
AGENTS = 24
JOINT = 1_000_000  # actions, or observations
TURNS = 10_000
TRACKED_STEPS = 20_000_000  # episodes × steps × agents × targets
BELIEF_NUMBERS = 50_000_000  # states × joint actions, and states × states for an estimator of the user's own
LOOK_AHEAD = 1_000_000_000  # (joint actions × observations) ** depth
PLANT = 500  # states, or sensors
PLANT_NUMBERS = 30_000_000  # horizon × (states + sensors)²
SIMULATED_NUMBERS = 2_000_000_000  # trials × horizon × (states + sensors)
PAYOFFS = 25_000_000
ADVERSARIES = 1_000  # that learn
GAINS = 5_000  # of a linear policy and one adversary together
LOGGED_STEPS = 100_000_000
BACKUPS = 500_000_000  # the horizon × the distinct transitions of some logs
UNROLLED = 20_000_000  # the same, for their program
POLICIES = 10_000
REGRESSION = 20_000_000  # actions × regressors², for logs with features
RADAR_SIDE = 4_096  # samples, or chirps
RADAR_TRIALS = 1_000_000
GRID_SIDE = 1_024
ROOMS = 1_000_000
FRAME_NUMBERS = 2_000_000_000  # in all simulated frames
LEARNED_NUMBERS = 100_000_000  # logged steps × features, for a network
PATH_NUMBERS = 50_000_000  # episodes × steps × components


def require_within(size: float, limit: int, what: str, remedy: str, file: object = None, place: str = "") -> None:
    if size > limit:
        raise InputError(f"{int(size):,} {what} are over the limit of {limit:,}", remedy, file=file, place=place)
