"""Storage of results on a PACS. Only objects that ctviewer created can be sent."""

import io
from collections.abc import Sequence

import pydicom

from ctviewer.errors import InputError
from ctviewer.imaging.series import MANUFACTURER
from ctviewer.pacs.connection import Connection


def send_results(connection: Connection, encoded_files: Sequence[bytes]) -> None:
    """Store `encoded_files` through `connection`. Raises InputError unless `connection.server.may_send` is set."""
    if not connection.server.may_send:
        raise InputError(f"Sending is switched off for {connection.server.name}.")
    datasets = [pydicom.dcmread(io.BytesIO(content)) for content in encoded_files if content[128:132] == b"DICM"]
    if len(datasets) < len(encoded_files) or any(dataset.get("Manufacturer") != MANUFACTURER for dataset in datasets):
        raise InputError("Only DICOM results that ctviewer made can be sent.")
    connection.store_instances(datasets)
