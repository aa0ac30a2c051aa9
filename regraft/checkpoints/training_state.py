"""The tensors that only training needed: optimizer slots, counters and averaged copies."""

import re

from regraft.checkpoints.types import Tensor

# The place given to a saved tf.data iterator.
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


def averages(tensors: list[Tensor]) -> dict[str, str]:
    """For each averaged (EMA) copy, the name of the weight that it stands for."""
    names = {tensor.name for tensor in tensors}
    found = {}
    for name in names:
        if match := _AVERAGE.fullmatch(name):
            plain = match["after"] or match["before"] + (match["end"] or "")
            twins = (plain, f"model.{plain}", f"model/{plain}", f"module.{plain}")
            # Without a twin, a leading "ema" may be just a layer's name.
            if twin := next((other for other in twins if other in names), match["before"] and plain):
                found[name] = twin
    return found


def state_reasons(tensors: list[Tensor]) -> dict[str, str]:
    places = {tensor.place for tensor in tensors}
    reasons = {}
    for tensor in tensors:
        under = _SLOT_OF_TENSOR.fullmatch(tensor.place)
        if _COUNTER.search(tensor.place) and tensor.shape in ((), (1,)):
            reasons[tensor.name] = "training counter"
        elif _SLOT.search(tensor.place) or (under and under[1] in places):
            reasons[tensor.name] = "optimizer state"
        elif tensor.place == ITERATOR:
            reasons[tensor.name] = "training data iterator"
        elif _METRIC.search(tensor.place):
            reasons[tensor.name] = "training metric"
    return reasons
