"""A file that the Hub does not serve is absent only if the Hub has said so."""

import time

import pytest
from huggingface_hub import constants

from maskwright import hub
from maskwright.errors import UserError
from tests import hub_server, samples


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Looks for a model's modules.json as a new process would, with the answers that the Hub gives by file."""
    samples.write_files(tmp_path / "lab/model", {"config.json": "{}", "modules.json": "[]"})
    statuses = {}

    def find(answers, offline=False):
        statuses.clear()
        statuses.update(answers)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        hub._download.cache_clear()
        repo = hub.Repo.named("model", "lab/model")
        assert repo.find("config.json")
        return repo.find("modules.json")

    with hub_server.serving(tmp_path, statuses) as address:
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(time, "sleep", lambda _: None)  # The client waits between its tries.
        yield find


def test_a_refusal_or_an_outage_is_not_taken_for_a_missing_file(ask):
    for status in (403, 429, 503, None):
        with pytest.raises(UserError, match=f"Hub {f'answers {status}' if status else 'cannot be reached'}.*OFFLINE=1"):
            ask({"modules.json": status})
    assert ask({"modules.json": 503}, offline=True) is None
    assert ask({}) == ask({"config.json": 503, "modules.json": 503}) is not None


def test_a_404_is_remembered_for_when_the_hub_is_away(ask):
    for status in (404, 429, None):
        assert ask({"modules.json": status}) is None
