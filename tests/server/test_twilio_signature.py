"""Signature validation, against signatures from `RequestValidator` of Twilio's library 9.14.1."""

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from evovox.server.twilio_signature import check_signature

AUTH_TOKEN = "12345"
SIGNATURES = {
    "wss://example.org/twilio": "Gp/EAdcsNrZ6nsmjuHYjn80+lZ0=",
    "wss://example.org/twilio/": "e/Ps3CkKeAVxUgtinjyUFmJ842M=",
    "wss://example.org:443/twilio": "FPXOJfa76LQrfdiH+UiBG/2Z1Jo=",
    "wss://example.org:8443/twilio": "xJUTT5CkP6I4J8VCZaxz1qqWX+A=",
    "wss://example.org/twilio?b=%2F&a=1": "OumYuoAzib7RXdMBPhTRxU5548o=",
    "wss://Example.org/voice/twilio": "NJuYKDrJ6MpK4LtkEi2ok9qA1F0=",
    "https://example.org/twilio": "8FepHfGzRs9uOuyEbWdkzc79HBo=",
}
_SHA256_SIGNATURE = "y26S93oz0vSeYmsaZYXZevdgetnyfHdomHiW6nSe4qE="


def is_accepted(signature, path="/twilio", headers=(), public_url=None, auth_token=AUTH_TOKEN):
    headers = {"Host": "example.org", "X-Twilio-Signature": signature} | dict(headers)
    try:
        check_signature(make_mocked_request("GET", path, headers), auth_token, public_url)
    except web.HTTPForbidden:
        return False
    return True


@pytest.mark.parametrize(
    ("signed_url", "options"),
    [
        ("wss://example.org/twilio", {}),
        ("wss://example.org/twilio/", {}),
        ("wss://example.org/twilio", {"path": "/twilio/"}),
        ("wss://example.org:443/twilio", {}),
        ("wss://example.org/twilio", {"headers": {"Host": "example.org:8443"}}),
        ("wss://example.org:8443/twilio", {"headers": {"Host": "example.org:8443"}}),
        ("wss://example.org/twilio?b=%2F&a=1", {"path": "/twilio?b=%2F&a=1"}),
        (
            "wss://example.org/twilio",
            {"headers": {"Host": "localhost:8080", "X-Forwarded-Host": "example.org, proxy"}},
        ),
        ("wss://Example.org/voice/twilio", {"public_url": "wss://a:b@Example.org/voice/twilio"}),
    ],
)
def test_signature_of_public_url_is_accepted(signed_url, options):
    assert is_accepted(SIGNATURES[signed_url], **options)


def test_sha256_signature_is_accepted():
    assert is_accepted(_SHA256_SIGNATURE)


@pytest.mark.parametrize(
    ("signed_url", "options"),
    [
        ("wss://example.org/twilio", {"auth_token": "54321"}),
        ("wss://example.org/twilio", {"path": "/twilio?a=1"}),
        ("wss://example.org/twilio", {"headers": {"Host": "example.com"}}),
        ("wss://example.org/twilio", {"public_url": "wss://example.com/twilio"}),
        ("wss://example.org:8443/twilio", {}),
        ("https://example.org/twilio", {}),
    ],
)
def test_signature_of_other_url_or_key_is_rejected(signed_url, options):
    assert not is_accepted(SIGNATURES[signed_url], **options)


@pytest.mark.parametrize("signature", ["", "é", "not base64"])
def test_malformed_signature_is_rejected(signature):
    assert not is_accepted(signature)
