"""Run a campaign or a trial from spreadsheets, and learn from old logs. See docs/files.md."""

from liveband.analysis.evaluation import Evaluation
from liveband.files.assigning import Assigned, assign
from liveband.files.evaluating import evaluate
from liveband.files.exporting import Exported, export, records
from liveband.files.importing import Imported, import_history
from liveband.files.loading import Loaded, outcomes
from liveband.files.reading import read_rows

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
