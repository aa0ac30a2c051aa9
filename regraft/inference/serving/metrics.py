"""The server's Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector


class _ModelInfo(Collector):
    def __init__(self, version: Callable[[], str]) -> None:
        self._version = version

    def collect(self) -> Iterator[GaugeMetricFamily]:
        info = GaugeMetricFamily("regraft_model_info", "The version that is served.", labels=["version"])
        info.add_metric([self._version()], 1)
        yield info


class ServerMetrics:
    def __init__(self, version: Callable[[], str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_ModelInfo(version))
        self.requests = Counter("regraft_requests", "Prediction requests.", ["code"], registry=registry)
        self.seconds = Histogram("regraft_request_seconds", "Time to answer a request.", registry=registry)
        self.in_progress = Gauge(
            "regraft_requests_in_progress", "Received, and not answered.", registry=registry
        )
        self.batch_size = Histogram(
            "regraft_batch_size", "Inputs in each batch.", buckets=[2**n for n in range(9)], registry=registry
        )
        self.predictions = Counter("regraft_predictions", "Inputs predicted.", ["version"], registry=registry)
        self.abstentions = Counter(
            "regraft_abstentions", "Those with no answer.", ["version"], registry=registry
        )
        self.unfamiliar = Counter(
            "regraft_unfamiliar", "Those with an unfamiliarity above 1.", ["version"], registry=registry
        )
        self.reload_failures = Counter(
            "regraft_reload_failures", "Times that the registry could not be followed.", registry=registry
        )
        self.unlogged = Counter("regraft_unlogged", "Inputs that --log had to drop.", registry=registry)
