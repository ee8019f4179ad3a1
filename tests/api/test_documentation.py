"""What `help()`, editors and the command line can learn from the public names."""

import inspect
import pickle
import pydoc
import re

import pytest

import bayes_links as bl


def list_public_callables():
    for name in bl.__all__:
        if inspect.isclass(value := getattr(bl, name)):
            yield pytest.param(value, id=name)
            for member, function in inspect.getmembers(value, inspect.isfunction):
                if not member.startswith("_") and function.__module__ != "collections.abc":
                    yield pytest.param(function, id=f"{name}.{member}")
        elif callable(value):
            yield pytest.param(value, id=name)


def test_every_parameter_and_result_is_documented():
    for (function,), _, label in list_public_callables():
        docstring, signature = inspect.getdoc(function), inspect.signature(function)
        entries = re.findall(r"^([\w*, ]+) : ", docstring, re.MULTILINE)
        documented = {name.strip("* ") for entry in entries for name in entry.split(",")}
        assert documented == set(signature.parameters) - {"self"}, label
        if signature.return_annotation is not None:
            assert "Returns\n-------" in docstring, label


def test_help_shows_the_shared_methods():
    for result_class in (bl.MLE, bl.Posterior):
        assert result_class.__bases__ == (bl.Fit,)
        assert "effective_dose(" in pydoc.plain(pydoc.render_doc(result_class))


def test_an_error_carries_its_options_as_data():
    with pytest.raises(bl.DataError, match="Pass background=True") as caught:
        bl.Model("y | trials(9) ~ log(dose)", {"dose": [0, 1, 2], "y": [1, 3, 7]})
    assert caught.value.options == ["background"]
    assert pickle.loads(pickle.dumps(caught.value)).options == ["background"]
