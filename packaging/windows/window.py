"""ctviewer-window.exe: starts ctviewer.exe without a console, and shows its error message if it fails.

A second frozen copy of the app would add 70 MB to the installer.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

MB_ICONERROR = 0x10

if __name__ == "__main__":
    process = subprocess.run(
        [Path(sys.executable).with_name("ctviewer.exe"), *sys.argv[1:]],
        input="",
        capture_output=True,
        errors="replace",
        creationflags=subprocess.CREATE_NO_WINDOW,
    )
    if process.returncode:
        error_message = (
            "\n".join(process.stderr.splitlines()[-2:]) or f"ctviewer.exe exited with status {process.returncode}."
        )
        ctypes.windll.user32.MessageBoxW(None, error_message, "ctviewer", MB_ICONERROR)
    sys.exit(process.returncode)
