"""Query, retrieval and storage over DIMSE or DICOMweb. Only configured servers are contacted."""
