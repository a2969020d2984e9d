"""The modules and metadata that the frozen app needs but never imports by name, and the files that it excludes."""

from fnmatch import fnmatch
from pathlib import Path

CODECS = ("_imcd", "_jpeg2k", "_jpeg", "_jpegls", "_png", "_shared", "_shared_cython", "_tiff")
"""imagecodecs imports these dynamically. `ctviewer doctor` exercises all of them."""
HIDDEN_IMPORTS = [f"imagecodecs.{name}" for name in CODECS]
DYNAMICALLY_IMPORTED_PACKAGES = ("ctviewer.cli", "ctviewer.inference", "ctviewer.networks", "rich._unicode_data")
"""Their modules are imported by name: the commands, the tasks, the networks and rich's character widths."""
DISTRIBUTIONS_WITH_METADATA = (
    "highdicom",
    "pydicom",
    "pynetdicom",
    "timm",
    "safetensors",
    "huggingface_hub",
    "keyring",
    "dicomweb-client",
    "onnxscript",
    "torch",
)

EXCLUDED_MODULES = [
    *("triton", "tkinter", "_wmi", "readline", "curses", "_curses", "pip", "setuptools", "wheel", "PyInstaller"),
    *("pytest", "_pytest", "hypothesis", "mypy", "skimage", "pandas", "IPython", "lxml", "hf_xet", "gmpy2"),
    *("imageio", "tifffile", "tensorboard", "pygments", "jpeg_ls", "_CharLS", "gdcm", "pylibjpeg", "libjpeg"),
    *("PySide6.QtNetwork", "PySide6.QtQml", "PySide6.QtQuick", "PySide6.QtSql", "PySide6.QtDBus", "PySide6.QtUiTools"),
]
_EXCLUDED_FILE_PATTERNS = (
    "torch/bin/[!t]*",
    "torch/bin/test_*",
    "torch/test/*",
    "torch/include/*",
    "torch/share/*",
    "torch/lib/lib*test*",
    "torch/lib/libbackend_with_compiler*",
    "nvidia/*/include/*",
    "*.a",
    # Reached only by the profiler, by multi-GPU code, or through torch.compile.
    *("*libnvperf_*", "*libcheckpoint*", "*libpcsamplingutil*", "*libcusolverMg*", "*libnvblas*", "*libcufftw*"),
    *("*libnvrtc*.alt.*", "*nvshmem_bootstrap_*", "*nvshmem_transport_*", "*libnvshmem_device*", "*libcufile_rdma*"),
    *("hypothesis-*", "pytest-*"),
    "cv2/data/*",
    "PySide6/*translations/*",
    *("*/egldeviceintegrations/*", "*/plugins/generic/*", "*/libqgtk3*", "*/libqeglfs*", "*/libqvnc*", "*Qt6Egl*"),
    *("*/libqlinuxfb*", "*/libqvkkhrdisplay*", "*/libqminimalegl*", "*Qt6Network*", "*opengl32sw*"),
    *(
        "*.lib",
        "onnxruntime/capi/onnxruntime.dll",
        "onnxruntime/capi/libonnxruntime.so*",
        "*opencv_videoio_ffmpeg*",
        "matplotlib/mpl-data/sample_data/*",
        "matplotlib/mpl-data/images/*",
    ),
    # torch has failed to load after Qt's older copy of this. Qt's other parts of the C++ runtime must stay.
    *("PySide6/msvcp140.dll", "shiboken6/msvcp140.dll"),
)
BUNDLED_SYSTEM_LIBRARIES = [
    *("libpython*", "libssl*", "libcrypto*", "libffi*", "libbz2*", "liblzma*", "libuuid*", "libsqlite3*"),
    *("libxcb-[cikrsux]*", "libxkbcommon*"),
]
"""Bundled on Linux, since desktops lack them or differ in their versions. The .deb depends on the others."""


def is_excluded(destination: str) -> bool:
    """Return whether `destination`, a path inside the frozen app, matches an exclusion pattern in any letter case."""
    return any(fnmatch(Path(destination).as_posix().lower(), pattern.lower()) for pattern in _EXCLUDED_FILE_PATTERNS)
