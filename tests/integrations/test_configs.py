import argparse
import collections
import dataclasses
import types

import attrs
import pydantic
from omegaconf import OmegaConf

import mlmetrics


def stored(params):
    with mlmetrics.init(params=params) as run:
        return mlmetrics.read().run(run.run_id).params


def config_objects():
    fields = {"lr": 0.1, "api_key": "hunter2"}

    class Extra(pydantic.BaseModel, extra="allow"):
        lr: float

    class Arguments(argparse.Namespace):
        pass

    return [
        dataclasses.make_dataclass("Data", fields, slots=True)(**fields),
        attrs.make_class("Attrs", list(fields), slots=True)(**fields),
        collections.namedtuple("Named", fields)(**fields),
        Extra(**fields),
        Arguments(**fields),
        types.SimpleNamespace(**fields),
        OmegaConf.create({"lr": 0.1, "api_key": "${oc.env:UNSET_IN_TESTS,hunter2}"}),
    ]


def test_every_kind_of_config_gives_the_same_params_alone_or_nested():
    flat = {"lr": 0.1, "api_key": "[redacted]"}
    for config in config_objects():
        assert stored(config) == flat, config
        nested = stored(argparse.Namespace(one=config, several=[config]))
        assert nested == {"one.lr": 0.1, "one.api_key": "[redacted]", "several": [flat]}, config


def test_an_interpolation_that_fails_or_refers_back_costs_no_other_param(warnings_):
    config = {"a": {"up": "${b}"}, "b": {"up": "${a}"}, "c": "???", "sizes": [1, "${lr}"], "lr": 2}
    params = stored(OmegaConf.create(config))
    assert params == {"c": "<MissingMandatoryValue>", "sizes": [1, 2], "lr": 2}
    assert ["refers back" in warning for warning in warnings_()] == [True]
