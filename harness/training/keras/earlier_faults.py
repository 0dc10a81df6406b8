"""Finds, without training, the trials that releases up to 0.3.0 got wrong. Each function says why, or returns None."""

from harness.core.errors import BrokenRuleError
from harness.training.job import Job
from harness.training.keras.fast.rewrite import dropouts
from harness.training.keras.fast.trainer import build_model
from harness.training.worker import open_trial


def of_inputs(job: Job) -> str | None:
    with open_trial(job) as context:
        try:
            if context.has_own_inputs:
                context.training_data()
                context.validation_data()
        except BrokenRuleError:
            return "their held-out inputs depended on each other"
    return None


def of_plain_engine(job: Job) -> str | None:
    with open_trial(job) as context:
        return "steps_per_execution lengthened their epochs" if context.trainer.model.steps_per_execution != 1 else None


def of_fast_engine(job: Job) -> str | None:
    with open_trial(job) as context:
        model = context.trainer.model
        # It listed the rates before the model was built, and gave the last one to any further layers.
        listed = [layer.rate for layer in dropouts(model)]
        build_model(model, *next(context.batches(*context.training_data(), 2))[:2])
        rates = [layer.rate for layer in dropouts(model)]
    given = (listed + listed[-1:] * len(rates))[: len(rates)]
    return "a dropout layer had another layer's rate" if given != rates else None
