"""One truth and one or more models, from arrays or a table, to be read many times."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from fastmetrics._api.request import Request
from fastmetrics._api.stream import Stream
from fastmetrics._api.table import Roles
from fastmetrics._core.errors import place
from fastmetrics._driver.passes import Need, measure
from fastmetrics._engines.dask import computed
from fastmetrics._metrics.metric import Metric, itself
from fastmetrics._sources.alignment import aligned
from fastmetrics._sources.arrays import ArraySource, place_of
from fastmetrics._sources.factors import Keys
from fastmetrics._sources.gpu_arrays import refuse_gpu
from fastmetrics._sources.pairing import on_shared_rows
from fastmetrics._tables.reader import TableReader


class Part(NamedTuple):
    sources: list[ArraySource]  # one for each model
    clusters: Keys | None


class Rows(NamedTuple):
    request: Request
    read: Callable[[], Iterable[Part]]
    in_memory: bool  # and then in one part

    def measure(self, model: int, needs: Sequence[Need]) -> dict[Need, float]:
        if self.in_memory:
            ((sources, _),) = self.read()
            found = measure(needs, sources[model])
        else:
            metrics = {str(number): Metric((need,), itself) for number, need in enumerate(needs)}
            stream = Stream(self.request.with_metrics(metrics), rereadable=True, table=True)
            found = stream.measure(lambda _: ((part.sources[model], None) for part in self.read()))
        return {need: values.item() for need, values in found.items()}


def _one_output(request: Request, source: ArraySource) -> ArraySource:
    refuse_gpu(source.chunk.truth, request.function)
    if source.outputs > 1:
        raise ValueError(
            f"{request.function} takes one output, and y_true has {source.outputs}. "
            "Pass one column at a time."
        )
    return source


def _place_in_model(name: Any, argument: str, row: int, output: int | None) -> str:
    return place(row, output) + (f" of the model {name!r}" if argument == "y_pred" else "")


def of_arrays(
    request: Request, y_true: Any, models: Mapping[Any, Any], weight: Any, cluster: Any = None
) -> Rows:
    """A model named None goes unnamed in messages."""
    y_true, models, weight, cluster = computed(y_true, models, weight, cluster)
    named = {"y_pred" if name is None else f"the model {name!r}": p for name, p in models.items()}
    sources = []
    for name, y_pred in zip(models, aligned(y_true, named, weight, cluster=cluster), strict=True):
        locate = place_of if name is None else partial(_place_in_model, name)
        try:
            source = request.source(y_true, y_pred, weight, locate=locate)
        except (ValueError, TypeError) as error:
            if name is not None and "y_pred" in str(error):
                error.args = (f"{error} Here y_pred is the model {name!r}.",)
            raise
        sources.append(_one_output(request, source))
    clusters = (
        None if cluster is None else Keys(request.function, cluster, sources[0].rows, "cluster")
    )
    whole = [Part(on_shared_rows(sources), clusters)]
    return Rows(request, lambda: whole, in_memory=True)


def of_table(request: Request, reader: TableReader, roles: Roles) -> Rows:
    """Each of `roles.y_pred` is a model, and `roles.by` names the clusters."""

    def read() -> Iterable[Part]:
        for batch in reader.read():
            checked = [
                roles._replace(y_pred=(name,)).check(request, batch) for name in roles.y_pred
            ]
            yield Part(on_shared_rows([source for source, _ in checked]), checked[0][1])

    if reader.in_memory:
        whole = list(read())
        return Rows(request, lambda: whole, in_memory=True)
    return Rows(request, read, in_memory=False)
