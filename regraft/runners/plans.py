"""What the runners need to know of a run, whether it trains or predicts."""

from abc import ABC, abstractmethod
from typing import Any

from regraft import progress
from regraft.data.listing import Listing
from regraft.errors import RegraftError, join_first
from regraft.evaluation import run_outputs
from regraft.inference.batch import output as batch_output
from regraft.inference.load import FoundModel, locate_model
from regraft.registry import addresses
from regraft.settings.base import Trait, flag_of
from regraft.settings.steps import Step
from regraft.storage import outputs
from regraft.tasks import DEFAULT_TASK, detect_task, list_data, output_files, refuse_other_task, task_named
from regraft.tasks.settings import PredictionSettings, Settings


class RunPlan(ABC):
    """A run's settings, with what follows from them.

    Attributes:
        trained_model: The model that it predicts with, if it trains none.
    """

    settings: Settings
    trained_model = ""

    @abstractmethod
    def task(self) -> str:
        """Returns the name of the task that the settings name, or else that their data or model is for."""

    @abstractmethod
    def listing(self) -> Listing:
        """Lists the data as the run's steps will."""

    @abstractmethod
    def pipeline(self, steps: Any) -> tuple[str, Any, dict[str, Any]]:
        """Builds the pipeline from a `Steps`. Returns its task, the pipeline, and its parameters' values."""

    @abstractmethod
    def network_steps(self) -> list[Step]:
        """Returns the steps that may run a network."""

    @abstractmethod
    def refuse_unfit_folder(self, results: str) -> None:
        """Refuses an output folder before the work is done, and not after."""

    def refuse_unfit_data(self, listing: Listing) -> None:
        """Raises if the listing shows that the run would fail."""
        return None

    def refuse_unschedulable(self) -> None:
        """Raises if the settings lack what a scheduled run needs."""
        return None

    def model_is_unseen(self) -> bool:
        """Tells whether the trained model lies on a cluster's volume, so that its task is unknown here."""
        settings = self.settings
        return (
            bool(self.trained_model)
            and settings.on == "kubeflow"
            and settings.cloud.is_on_volume(self.trained_model)
        )

    def find_trained_model(self) -> FoundModel:
        name = self.trained_model
        address = addresses.qualified(name, self.settings.cloud) if addresses.is_vertex(name) else name
        return locate_model(address, self.settings)


class TrainingPlan(RunPlan):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def task(self) -> str:
        settings = self.settings
        return settings.task or (detect_task(settings.data, settings) if settings.data else DEFAULT_TASK)

    def listing(self) -> Listing:
        return list_data(self.task(), self.settings.data, self.settings)

    def pipeline(self, steps: Any) -> tuple[str, Any, dict[str, Any]]:
        from regraft.pipelines.training import build_pipeline
        from regraft.runners import unused_settings

        settings = self.settings
        task = task_named(self.task())
        settings.refuse_unsuited(task.name)
        if settings.measure:
            task.measure(settings.measure)  # a wrong name fails before anything is submitted
        pipeline = build_pipeline(task.name, settings.mode, bool(settings.registry), steps)
        given = settings.model_dump(exclude_defaults=True).keys() - {*settings.names_with(Trait.RUNNER)}
        if lacking := join_first(map(flag_of, sorted(given - pipeline.component_spec.inputs.keys()))):
            raise RegraftError(f"No component takes {lacking}. Name its steps, and run: make components")
        if warning := unused_settings.warning_for(settings, steps.resources):
            progress.note(warning)
        return task.name, pipeline, settings.parameters(task.name)

    def network_steps(self) -> list[Step]:
        runs: dict[Step, bool] = {
            "extract_features": self.settings.mode != "scratch",
            "fine_tune": self.settings.mode != "features",
            "evaluate": True,
            "promote": bool(self.settings.registry),
        }
        return [step for step, is_run in runs.items() if is_run]

    def refuse_unfit_folder(self, results: str) -> None:
        run_outputs.refuse_unfit_folder(results, output_files())

    def refuse_unfit_data(self, listing: Listing) -> None:
        task_named(listing.task).refuse_unfit(listing, self.settings)

    def refuse_unschedulable(self) -> None:
        if not (self.settings.data and self.settings.registry):
            raise RegraftError(
                "A schedule needs --data, and a --registry in which each run's outcome is kept."
            )


class PredictionPlan(RunPlan):
    settings: PredictionSettings

    def __init__(self, settings: PredictionSettings) -> None:
        self.settings = settings
        self.trained_model = str(settings.model)

    def task(self) -> str:
        return self.settings.task or self.find_trained_model().card.task

    def listing(self) -> Listing:
        task = task_named(self.task())
        options = self.settings.only(task.settings)
        if not self.model_is_unseen():
            options = self.find_trained_model().card.reading_with(options)
        return task.inputs.list_inputs([self.settings.data], options)

    def pipeline(self, steps: Any) -> tuple[str, Any, dict[str, Any]]:
        """Builds the one pipeline that serves every task."""
        from regraft.pipelines import batch_prediction

        values = self.settings.model_dump(exclude_none=True)
        return self.settings.task or DEFAULT_TASK, batch_prediction(steps), values

    def network_steps(self) -> list[Step]:
        return ["batch_predict"]

    def refuse_unfit_folder(self, results: str) -> None:
        if self.settings.dated:
            outputs.refuse_unwritable(results)
        else:
            batch_output.refuse_unfit_folder(results)

    def find_trained_model(self) -> FoundModel:
        """Also refuses a model that cannot do what the settings ask."""
        model = super().find_trained_model()
        refuse_other_task(self.settings.task, model.card.task, model.name)
        if self.settings.fail_on_drift:
            batch_output.refuse_without_reference(model.folder)
        return model


def plan_for(settings: Settings) -> RunPlan:
    return PredictionPlan(settings) if isinstance(settings, PredictionSettings) else TrainingPlan(settings)
