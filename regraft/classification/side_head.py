"""Fits a head on what fine-tuning leaves as it is: a text's n-grams, or an image's lower blocks.

It errs on other examples than the tuned network does, so a blend of the two often beats both. The lower
blocks run anyway, so that costs no second network.
"""

from dataclasses import replace

from regraft.classification.features import Features
from regraft.classification.fitting import head_room, read_problems
from regraft.classification.heads.blending import NGRAM_TRIAL, Trial
from regraft.classification.heads.head import Head
from regraft.classification.heads.head_search import fit_trial
from regraft.classification.heads.ridge import KERNEL
from regraft.evaluation.measures import Measure
from regraft.settings import ClassifierOptions

_KERNEL_TRIAL = Trial(KERNEL, True, 10)


def fit(folder: str, frozen_blocks: int, options: ClassifierOptions, measure: Measure) -> Head | None:
    """Returns a calibrated head, or None if the features hold nothing for one.

    Args:
        folder: The output of extract_features.
        frozen_blocks: How many of the network's blocks are not trained.
        options: The class weights, the seed and the time.
        measure: What the calibration follows.
    """
    features = Features.read(folder)
    lower = sum(number <= frozen_blocks for number in features.joined_blocks)
    if not (lower or (features.ngrams and head_room(folder, features, options).blends)):
        return None
    _, problems = read_problems(folder, features, features.joined_blocks, options)
    if features.ngrams:
        return fit_trial(NGRAM_TRIAL, *problems, measure).head
    width = lower * problems[0].block_width
    train, validation = (replace(one, vectors=one.mapped(lambda part: part[:, :width])) for one in problems)
    head = fit_trial(_KERNEL_TRIAL, train, validation, measure).head
    assert head.centres
    return replace(head, centres=replace(head.centres, lower=True))
