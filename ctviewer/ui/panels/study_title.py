"""Names the study that a panel refers to."""

from ctviewer.imaging.series import format_date
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.series_view_model import SeriesViewModel


def format_study_title(session: Session, view_model: SeriesViewModel) -> str:
    """Return such as "Prior study, 2023-03-01, Chest". The date is omitted while patient details are hidden."""
    metadata = view_model.series.header.metadata
    role = ""
    if session.follow_up.get_prior(view_model):
        role = "Current study"
    elif session.follow_up.is_prior(view_model):
        role = "Prior study"
    study_date = "" if session.settings.preferences.hide_patient else format_date(metadata.study_date)
    if study_date and not role:
        study_date = f"Study of {study_date}"
    return ", ".join(filter(None, (role, study_date, metadata.study_description)))
