"""All knowledge of the earlier formats of the records. A module is named for the format that it reads or creates."""
