"""Locates pretrained weights: in a local directory, in the Hugging Face cache, or by download if the user allows."""

import os
from pathlib import Path

from ctviewer import storage
from ctviewer.errors import InputError
from ctviewer.networks.registry import BACKBONES

_HUB_FILENAME = "model.safetensors"


def get_backbone_directory() -> Path:
    """Return the user's directory for ImageNet weights."""
    return Path(os.environ.get("CTVIEWER_BACKBONES") or storage.get_user_data_directory() / "backbones")


def find_local_weights(name: str, directory: Path | None = None) -> Path | None:
    """Return the path of the weights of the backbone `name`, if they are local. `directory` replaces the user's."""
    from huggingface_hub import try_to_load_from_cache

    hub_name = BACKBONES[name].hub_name
    search_directories = (
        directory or get_backbone_directory(),
        storage.get_site_config_directory() / "backbones",
        storage.BUNDLED_BACKBONES_DIRECTORY,
    )
    for search_directory in search_directories:
        for path in (search_directory / f"{hub_name}.safetensors", search_directory / hub_name / _HUB_FILENAME):
            if path.is_file():
                return path
    cached_path = try_to_load_from_cache(f"timm/{hub_name}", _HUB_FILENAME)
    return Path(cached_path) if isinstance(cached_path, str) else None


def fetch_weights(name: str, download: bool, directory: Path | None = None) -> Path:
    """Return the path of the weights of the backbone `name`. Missing weights are downloaded only if `download`."""
    if path := find_local_weights(name, directory):
        return path
    entry = BACKBONES[name]
    instructions = (
        f"save {_HUB_FILENAME} from huggingface.co/timm/{entry.hub_name} as "
        f"{(directory or get_backbone_directory()) / entry.hub_name}.safetensors"
    )
    if not download:
        raise InputError(
            f"The {entry.title} weights ({entry.download_mb} MB) are not on this machine: add --download, "
            f"or {instructions}."
        )
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(f"timm/{entry.hub_name}", _HUB_FILENAME, token=False))
    except Exception as error:
        raise InputError(
            f"The {entry.title} weights could not be downloaded ({type(error).__name__}): {instructions}."
        ) from None
