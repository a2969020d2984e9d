"""The rules that merge the labels of an NIH radiograph from its report, from RSNA and from Google's radiologists."""

NIH_LABELS_BY_FINDING = {
    "effusion": {"Effusion"},
    "cardiomegaly": {"Cardiomegaly"},
    "consolidation": {"Consolidation", "Pneumonia"},
    "oedema": {"Edema"},
    "atelectasis": {"Atelectasis"},
    "nodule-or-mass": {"Nodule", "Mass"},
    "pneumothorax": {"Pneumothorax"},
}
FINDING_NAMES = tuple(NIH_LABELS_BY_FINDING)
_OPACITY_FINDINGS = ("effusion", "consolidation", "oedema", "atelectasis")
_ADJUDICATED_COLUMNS = {"pneumothorax": "Pneumothorax", "nodule-or-mass": "Nodule or mass"}


def convert_nih_labels(nih_labels: set[str]) -> tuple[str, dict[str, bool]]:
    """Return the class label and the findings for `nih_labels`. The label is "" if it is unknown."""
    findings = {finding: bool(nih_labels & names) for finding, names in NIH_LABELS_BY_FINDING.items()}
    if any(findings[name] for name in (*_OPACITY_FINDINGS, "nodule-or-mass")):
        return "opacity", findings
    return "normal" if nih_labels == {"No Finding"} else "", findings


def merge_nih_labels(
    nih_labels: set[str], rsna_class: str, adjudicated_row: dict[str, str] | None
) -> tuple[str, dict[str, bool]]:
    """Return `convert_nih_labels(nih_labels)`, overridden by radiologists. A finding without a key is unknown."""
    label, findings = convert_nih_labels(nih_labels)
    if rsna_class == "Normal":
        label = "normal"
        findings = {name: False for name, is_present in findings.items() if not is_present or name in _OPACITY_FINDINGS}
    elif rsna_class == "Lung Opacity":
        label = "opacity"
        findings["consolidation"] = True
    elif rsna_class:  # Abnormal, but without an opacity that suggests pneumonia.
        label = "" if label == "normal" else label
        if findings["consolidation"]:
            del findings["consolidation"]
    elif "Infiltration" in nih_labels and not findings["consolidation"]:
        del findings["consolidation"]
    if adjudicated_row:
        findings |= {name: adjudicated_row[column] == "YES" for name, column in _ADJUDICATED_COLUMNS.items()}
        if adjudicated_row["Airspace opacity"] == "YES" or findings["nodule-or-mass"]:
            label = "opacity"
        elif findings["pneumothorax"] and label == "normal":
            label = ""
    return label, findings
