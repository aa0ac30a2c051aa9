"""kfp components. Each is a signature, a docstring and one call of the step of its name in regraft.steps.

kfp cannot carry None, so a setting's default of 0 or "" leaves it unset, for Regraft to choose.
"""

from regraft.components.audit_data import audit_data
from regraft.components.batch_predict import batch_predict
from regraft.components.check_changes import check_changes
from regraft.components.check_drift import check_drift
from regraft.components.check_inputs import check_inputs
from regraft.components.conclude import conclude
from regraft.components.count_records import count_records
from regraft.components.evaluate import evaluate
from regraft.components.export_model import export_model
from regraft.components.extract_features import extract_features
from regraft.components.fine_tune import fine_tune
from regraft.components.fit_classifier import fit_classifier
from regraft.components.preprocess import preprocess
from regraft.components.promote import promote
from regraft.components.report import report
from regraft.components.strip_head import strip_head

__all__ = [
    "audit_data",
    "batch_predict",
    "check_changes",
    "check_drift",
    "check_inputs",
    "conclude",
    "count_records",
    "evaluate",
    "export_model",
    "extract_features",
    "fine_tune",
    "fit_classifier",
    "preprocess",
    "promote",
    "report",
    "strip_head",
]
