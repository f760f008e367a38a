from tests.support.sweeping import assert_models_open_once


def test_two_sweeps_open_the_models_once(example, monkeypatch):
    assert_models_open_once(example, monkeypatch, None, workers=0)
