"""Links that open MLflow's UI on one question. By itself it opens on none, with no metrics."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode

from orchestrator._results import CaseResult
from orchestrator.plan._shapes import label
from orchestrator.store._files import key_of

_SHOWN = {"workflowType": "machine_learning"}
_CASE_COLUMNS = ("metrics.`latency_us`", "metrics.`change_pct.latency_us`", "tags.`verdict`")


def workload_key(case: CaseResult) -> str:
    """The same for one kernel and shape in every variant and on every chip."""
    return key_of(f"{case.kernel}/{label(case.shape)}")


@dataclass(frozen=True)
class Links:
    experiment_id: str
    # Empty inside MLflow's own pages, which may be served from any address.
    server: str = ""

    def run(self, run_id: str) -> str:
        return self._page(f"/{run_id}", {})

    def report(self, run_id: str) -> str:
        return self._page(f"/{run_id}/artifacts/report.html", {})

    def sweeps(self) -> str:
        columns = ("tags.`verdict`", "tags.`headline`", "params.`commit`")
        return self._table("tags.kind = 'sweep'", columns)

    def cases(self, sweep_id: str) -> str:
        where = f"tags.sweep_id = '{sweep_id}' AND tags.case_key != ''"
        return self._table(
            where, (*_CASE_COLUMNS, "tags.`status`"), "metrics.`change_pct.latency_us`"
        )

    def history(self, case_id: str) -> str:
        where = f"tags.kind = 'case' AND tags.case_key = '{key_of(case_id)}'"
        return self._table(where, (*_CASE_COLUMNS, "params.`commit`", "tags.`torch`"))

    def chips(self, sweep_id: str, case: CaseResult) -> str:
        where = f"tags.sweep_id = '{sweep_id}' AND tags.workload_key = '{workload_key(case)}'"
        columns = ("metrics.`latency_us`", "metrics.`tflops`", "params.`variant`", "params.`chip`")
        return self._table(where, columns)

    def _table(self, where: str, columns: tuple[str, ...], order: str | None = None) -> str:
        view = {"searchFilter": where, "selectedColumns": ",".join(columns)}
        return self._page("", view | ({"orderByKey": order} if order else {}))

    def _page(self, path: str, view: dict[str, str]) -> str:
        query = urlencode(view | _SHOWN, quote_via=quote)
        start = f"{self.server}/" if self.server else ""
        return f"{start}#/experiments/{self.experiment_id}/runs{path}?{query}"
