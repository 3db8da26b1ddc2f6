"""Run a campaign or a trial from spreadsheets, and learn from old logs. See docs/files.md."""

from liveband.analysis.evaluation import Evaluation
from liveband.files.assign_arms import Assigned, assign
from liveband.files.evaluate_policy import evaluate
from liveband.files.export_ledger import Exported, export, records
from liveband.files.history.command import Imported, import_history
from liveband.files.record_outcomes import Loaded, outcomes
from liveband.files.tables.read_rows import read_rows

__all__ = [
    "Assigned",
    "Evaluation",
    "Exported",
    "Imported",
    "Loaded",
    "assign",
    "evaluate",
    "export",
    "import_history",
    "outcomes",
    "read_rows",
    "records",
]
