import pytest

from ctviewer import InputError
from ctviewer.pacs.servers import Server, parse_server

INPUT_VALUES = {"name": " A ", "host": "127.0.0.1", "port": " 104", "ae_title": "X"}


def test_server_input_is_trimmed_and_converted():
    assert parse_server(INPUT_VALUES) == Server("A", "127.0.0.1", 104, "X", may_send=False)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [({"port": "70000"}, "port"), ({"ae_title": "X" * 17}, "AE title"), ({"host": ""}, "host")],
)
def test_server_input_error_names_invalid_field(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_server(INPUT_VALUES | overrides)


def test_server_input_rejects_password_in_url():
    with pytest.raises(InputError, match="no password"):
        parse_server({"name": "A", "host": "https://reader:s3cret@127.0.0.1/"})
