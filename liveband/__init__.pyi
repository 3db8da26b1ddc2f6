from . import estimators as estimators
from . import files as files
from . import operations as operations
from . import policies as policies
from . import report as report
from . import sim as sim
from .config.protocol import Trial as Trial
from .errors import ConfigConflict as ConfigConflict
from .errors import ExperimentClosed as ExperimentClosed
from .errors import IncompatibleDatabase as IncompatibleDatabase
from .errors import InvalidInput as InvalidInput
from .errors import InvalidReward as InvalidReward
from .errors import LivebandError as LivebandError
from .errors import MissingExtra as MissingExtra
from .errors import RewardConflict as RewardConflict
from .errors import StoreUnavailable as StoreUnavailable
from .errors import UnknownDecision as UnknownDecision
from .errors import UnknownExperiment as UnknownExperiment
from .experiment import Experiment as Experiment
from .experiment import experiments as experiments
from .experiment import fallbacks as fallbacks
from .results import ArmStats as ArmStats
from .results import Decision as Decision
from .results import LogEntry as LogEntry
from .results import Receipt as Receipt
from .results import Stats as Stats

__version__: str
