"""kfp components, each a thin wrapper over one library function.

For a numeric or text setting, 0 or "" means "choose for me" (for `weight_decay`, -1 does). `code` is unused
by the steps: it carries check_inputs' fingerprint of the library into their cache keys.
"""

from regraft.components.audit_data import audit_data
from regraft.components.check_changes import check_changes
from regraft.components.check_inputs import check_inputs
from regraft.components.conclude import conclude
from regraft.components.count_records import count_records
from regraft.components.evaluate import evaluate
from regraft.components.extract_features import extract_features
from regraft.components.fine_tune import fine_tune
from regraft.components.fit_classifier import fit_classifier
from regraft.components.preprocess import preprocess
from regraft.components.promote import promote
from regraft.components.report import report
from regraft.components.strip_head import strip_head

__all__ = [
    "audit_data",
    "check_changes",
    "check_inputs",
    "conclude",
    "count_records",
    "evaluate",
    "extract_features",
    "fine_tune",
    "fit_classifier",
    "preprocess",
    "promote",
    "report",
    "strip_head",
]
