"""What the service reports: the list, stats, verdicts and metrics. Each may take long."""

from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from liveband.display.documents import jsonable
from liveband.integrations.prometheus import LivebandCollector
from liveband.operations.overview import overview
from liveband.store import urls
from liveband.store.connect import open_database
from liveband.web.messages import Response, as_json
from liveband.web.refusals import without_address
from liveband.web.served import checked, opened


def listing(db: urls.Source) -> Response:
    rows, database = jsonable(overview(db, trials=False, wait=False)), open_database(db).label
    for row in rows:  # that of an experiment which cannot be read is an error's message
        row["headline"] = without_address(row["headline"], database)
    return as_json({"experiments": rows})


def stats(db: urls.Source, name: str, **options: Any) -> Response:
    return as_json(jsonable(checked(opened(name, db)).experiment.stats(**options)))


def verdict(db: urls.Source, name: str, **options: Any) -> Response:
    return as_json(jsonable(checked(opened(name, db)).experiment.verdict(**options)))


def metrics(db: urls.Source) -> Response:
    registry = CollectorRegistry()
    registry.register(_WithoutTrials(db=db))
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST.encode())


class _WithoutTrials(LivebandCollector):
    shows_trials = False
