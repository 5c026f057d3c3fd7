import sys

import pytest

from gridsentry import InputError
from gridsentry.cases.sweeps.cluster import Cluster


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'--scheduler needs .* pip install "gridsentry\[cluster\]"'):
        Cluster("unused")
