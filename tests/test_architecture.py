"""Public names are documented. import-linter checks the layers."""

import inspect

import pytest

import ssdist


@pytest.mark.parametrize("module", [ssdist, ssdist.learners, ssdist.datasets])
def test_public_names_have_examples(module):
    public = {name: getattr(module, name) for name in module.__all__}
    assert not [n for n, x in public.items() if not inspect.ismodule(x) and ">>>" not in x.__doc__]
