"""The tensors that only training needed: optimizer slots, counters and averaged copies."""

import re

from regraft.checkpoints.types import StoredTensor

# The path given to a saved tf.data iterator.
ITERATOR = "(iterator)"
_SLOT = re.compile(
    r"(^|[/.])(optimizer\w*|\.OPTIMIZER_SLOT)[/.]|^(training(_\d+)?|OptimizeLoss)/"
    r"|/(Adam\w*|Nadam\w*|RMSProp\w*|Momentum\w*|Adagrad\w*|Adadelta\w*|Adafactor\w*|Ftrl\w*|LARS\w*|LAMB\w*"
    r"|adam_[mv]|lamb_[mv])$"
)
# Short words, which are slots only under another tensor's name.
_SLOT_OF_TENSOR = re.compile(r"(.+)/(?:m|v|vhat|rms|mg|momentum|accumulator|biased|local_step)")
_COUNTER = re.compile(
    r"(^|[/.])(global_step|steps?|epochs?|iter(ations)?|save_counter|beta[12]_power|learning_rate|avg|n_averaged"
    r"|(current_)?loss_scale|good_steps|total_loss)(_\d+)?$"
)
_METRIC = re.compile(r"(^|/)(keras_api/metrics|_?metrics|_compile_metrics|_loss_tracker)/")
_AVERAGE = re.compile(
    r"(?P<before>.+)/(?:ExponentialMovingAverage|\.OPTIMIZER_SLOT/[^/]+/average)(?P<end>/\.ATTRIBUTES/.*)?"
    r"|(?:model_ema|ema_model|ema)[./](?:module\.)?(?P<after>.+)"
)


def averages(tensors: list[StoredTensor]) -> dict[str, str]:
    """Maps each averaged (EMA) copy to the name of its weight."""
    names = {tensor.name for tensor in tensors}
    weights = {}
    for name in names:
        if match := _AVERAGE.fullmatch(name):
            plain = match["after"] or match["before"] + (match["end"] or "")
            candidates = (plain, f"model.{plain}", f"model/{plain}", f"module.{plain}")
            # Without such a weight, a leading "ema" may be just a layer's name.
            if weight := next((other for other in candidates if other in names), match["before"] and plain):
                weights[name] = weight
    return weights


def state_reasons(tensors: list[StoredTensor]) -> dict[str, str]:
    paths = {tensor.full_path for tensor in tensors}
    reasons = {}
    for tensor in tensors:
        slot = _SLOT_OF_TENSOR.fullmatch(tensor.full_path)
        if _COUNTER.search(tensor.full_path) and tensor.shape in ((), (1,)):
            reasons[tensor.name] = "training counter"
        elif _SLOT.search(tensor.full_path) or (slot and slot[1] in paths):
            reasons[tensor.name] = "optimizer state"
        elif tensor.full_path == ITERATOR:
            reasons[tensor.name] = "training data iterator"
        elif _METRIC.search(tensor.full_path):
            reasons[tensor.name] = "training metric"
    return reasons
