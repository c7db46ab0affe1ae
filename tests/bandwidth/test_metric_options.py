import pytest

from evovox import InputError
from evovox.bandwidth.metric_options import MetricOptions


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"metric": "opinon"}, "Did you mean 'opinion'"),
        ({"metric": "no_such_module:score"}, "No module named 'no_such_module'"),
        ({"metric": "tests.metrics.examples:missing"}, "no function 'missing'"),
        ({"metric": lambda path: 0}, "must take samples and a rate"),
        ({"command": "no-such-program --fast"}, "no such program"),
        ({"command": "score 'open"}, "No closing quotation"),
        ({"command": ""}, "empty"),
        ({"metric": "pesq", "command": "true"}, "not both"),
        ({"metric": "pesq", "recogniser": "pocketsphinx"}, "for --judge words"),
        ({"metric": "words", "recogniser": "missing.safetensors"}, "no such file"),
        ({"metric": "pesq", "timeout_s": 0}, "--judge-timeout must be above 0"),
    ],
)
def test_unusable_metric_is_rejected_on_creation(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        MetricOptions(**options).create_metric()
