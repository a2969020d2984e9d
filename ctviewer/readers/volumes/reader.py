"""The series reader for a volume file."""

from dataclasses import replace

import numpy as np

from ctviewer.imaging.fingerprint import compute_slice_hash
from ctviewer.imaging.series import MODALITY_BY_IMAGE_TYPE, ImageType, Series, SliceOverlays
from ctviewer.readers.files import File, FilesChangedError, SkippedFile
from ctviewer.readers.modality import infer_image_type, is_hu_distribution, is_shifted_hu_distribution
from ctviewer.readers.series_reader import DecodedSlice, SeriesReader, SliceCallback, to_narrowest_dtype
from ctviewer.readers.volumes.grid import build_volume_header
from ctviewer.readers.volumes.itk import read_itk_grid, read_itk_voxels
from ctviewer.readers.volumes.nifti import read_nifti_grid, read_nifti_voxels

_HU_OFFSET = 1024


class VolumeReader(SeriesReader):
    """A reader for a NIfTI file or a volume format that ITK supports."""

    def __init__(self, file: File, is_nifti: bool) -> None:
        self.file = file
        self.grid = read_nifti_grid(file) if is_nifti else read_itk_grid(file)
        self._read_voxels = read_nifti_voxels if is_nifti else read_itk_voxels
        super().__init__(build_volume_header(file.path, self.grid), [file])
        self._grid_warnings = self.header.reader_warnings

    def read_slice(self, index: int) -> DecodedSlice:
        series = self._read_volume()
        self.header = series.header
        return DecodedSlice(series.get_slice(index).copy(), series.overlays.get(index))

    def try_read_series(self, skipped_files: list[SkippedFile], on_slice: SliceCallback | None = None) -> Series | None:
        try:
            series = self._read_volume()
            for index in self._expected_hashes:
                self._verify_slice(index, DecodedSlice(series.get_slice(index), series.overlays.get(index)))
        except FilesChangedError:
            raise
        except Exception as error:
            skipped_files.append(SkippedFile.from_error(self.file.path, error))
            return None
        self.header = series.header
        if on_slice:
            on_slice(series)
        return series

    def _read_volume(self) -> Series:
        axis_order = np.argsort(self.header.stored_axes).tolist()
        pixels = np.ascontiguousarray(to_narrowest_dtype(self._read_voxels(self.file)).transpose(axis_order))
        messages = self._grid_warnings
        overlays = {}
        # These formats specify neither modality nor unit, so both are inferred from the values.
        sample = pixels[:: len(pixels) // 16 + 1, ::2, ::2]
        is_hounsfield = is_hu_distribution(sample)
        if not is_hounsfield and len(pixels) > 1 and is_shifted_hu_distribution(sample):
            is_hounsfield = True
            overlays = {index: SliceOverlays(compute_slice_hash(values)) for index, values in enumerate(pixels)}
            pixels = to_narrowest_dtype(pixels - np.float32(_HU_OFFSET))
            messages += (f"Its values resemble HU + {_HU_OFFSET}, so {_HU_OFFSET} was subtracted.",)
        image_type: ImageType | None = None
        if is_hounsfield:
            image_type = "ct"
        elif len(pixels) == 1:  # A volume may be MR or a label map, so only a single image is classified.
            image_type = infer_image_type(pixels[0])
        header = replace(
            self.header,
            modality=MODALITY_BY_IMAGE_TYPE[image_type],
            inferred_image_type=image_type,
            hounsfield=is_hounsfield,
            reader_warnings=messages,
        )
        return Series(header, pixels, overlays=overlays)
