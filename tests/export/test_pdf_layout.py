import shutil
import subprocess
from dataclasses import replace

import pytest

from ctviewer.export.report import create_report_document
from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.ui.pdf import render_pdf

from factories import write_radiograph


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_pdf_page_does_not_end_with_a_heading(create_session, qapp, tmp_path):
    app = create_session()
    view_model = app.open_paths(write_radiograph(tmp_path / "a.dcm", create_phantom_radiograph(), ViewPosition="LL"))
    app.add_ruler(20)
    view_model.report.set_impression("\n".join(["Text."] * 30))  # The key image then does not fit on the first page.
    document = create_report_document(replace(app.session.get_report_content(view_model), with_model=False))
    text = subprocess.check_output(["pdftotext", "-layout", "-", "-"], input=render_pdf(document)).decode()
    assert ["KEYIMAGES" in page.replace(" ", "") for page in text.split("\f")[:2]] == [False, True]
