"""Reading back what a server holds."""

from collections import Counter


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


def runs(tracking, kind, deleted_too=False):
    from mlflow.entities import ViewType

    client = client_of(tracking.uri)
    if not (experiment := client.get_experiment_by_name(tracking.experiment)):
        return []
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    return client.search_runs([experiment.experiment_id], f"tags.kind = '{kind}'", view)


def cases_once(tracking):
    """The runs of a lone sweep's cases, by id, having checked that none was ever stored twice."""
    found = runs(tracking, "case", deleted_too=True)
    assert set(Counter(run.data.tags["case_id"] for run in found).values()) == {1}
    return {run.data.tags["case_id"]: run for run in found}


def parent(tracking):
    (run,) = runs(tracking, "sweep", deleted_too=True)
    return run
