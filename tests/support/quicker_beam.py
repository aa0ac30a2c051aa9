"""Remembers two things that Beam works out anew hundreds of times for each pipeline.

They take a third of the time of a test that reads a few rows. Processes that tests start run without this.
"""

import functools
import inspect
import types

import pytest


@pytest.fixture(scope="session", autouse=True)
def _quicker_beam():
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.transforms import core

    of_any = core.get_function_args_defaults
    of_method = functools.cache(lambda function: of_any(types.MethodType(function, object())))

    def arguments_of(function):
        if inspect.ismethod(function) and inspect.isfunction(function.__func__):
            return tuple(map(list, of_method(function.__func__)))
        return of_any(function)

    core.get_function_args_defaults = arguments_of
    # All views of some options share their values, so one of each kind will do.
    PipelineOptions.view_as = functools.lru_cache(64)(PipelineOptions.view_as)
