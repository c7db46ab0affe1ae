"""The size limit of `Evovox-Result`."""

import json

from hypothesis import given
from hypothesis import strategies as st

from evovox.server.queries import UploadQuery, UploadResult
from evovox.server.result_header import MAX_HEADER_BYTES, format_result_header


def test_warnings_of_32_channels_fit_despite_long_file_name():
    query = UploadQuery(name="ä" * 255)
    expected = [
        f"channel {index} was left as it is: no voice in it was found to lack a band (see --cutoff)"
        for index in range(1, 33)
    ]
    result = UploadResult(seconds=1, warnings=[f"{query.name}: {text}" for text in expected])
    assert json.loads(format_result_header(result, query))["warnings"] == expected


@given(st.lists(st.tuples(st.text(max_size=8), st.integers(0, 200)), max_size=40))
def test_header_is_bounded_and_counts_omitted_warnings(repetitions):
    warnings = [text * count for text, count in repetitions]
    header = format_result_header(UploadResult(warnings=warnings), UploadQuery())
    assert len(header.encode("ascii")) <= MAX_HEADER_BYTES
    result = json.loads(header)
    included_count = len(warnings) - result.get("omitted_warning_count", 0)
    assert result["warnings"][:included_count] == warnings[:included_count]
