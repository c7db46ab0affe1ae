"""Validation of the options of `evovox serve`."""

import pytest

from tests.support import SAMPLE_CALL_PATH, run_cli


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--host", "0.0.0.0"], "EVOVOX_TOKEN"),
        (["--token", " "], "empty"),
        (["--forward-to", "localhost:9"], "ws://"),
        (["--twilio-url", "wss://example.org/twilio"], "TWILIO_AUTH_TOKEN"),
        (["--twilio-auth-token", "key", "--twilio-url", "example.org"], "wss://"),
        (["--tls-cert", SAMPLE_CALL_PATH], "PEM"),
        (["--model", "none.safetensors"], "none.safetensors"),
    ],
)
def test_invalid_option_is_rejected_before_binding(monkeypatch, options, expected_text):
    monkeypatch.delenv("EVOVOX_TOKEN", raising=False)
    monkeypatch.delenv("TWILIO_AUTH_TOKEN", raising=False)
    monkeypatch.setattr(
        "evovox.server.supervisor.run_server", lambda *_: pytest.fail("the server was started")
    )
    assert expected_text in run_cli("serve", "--port", 0, *options, status=1).stderr
