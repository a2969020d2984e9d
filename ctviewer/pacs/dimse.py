"""C-ECHO, C-FIND, C-GET, C-MOVE and C-STORE, in the Study Root information model (PS3.4 C.6.2)."""

import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pynetdicom import build_context, build_role, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as Find  # type: ignore[attr-defined]
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelGet as Get  # type: ignore[attr-defined]
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelMove as Move  # type: ignore[attr-defined]
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from ctviewer.errors import InputError
from ctviewer.export.dicom.character_sets import set_character_set
from ctviewer.pacs.associations import (
    STATUS_SUCCESS,
    STATUS_UNKNOWN_DESTINATION,
    AssociationConnection,
    get_accepted_sop_classes,
)
from ctviewer.pacs.connection import InstanceHandler, Service
from ctviewer.pacs.receiver import serve_storage
from ctviewer.readers.dicom.decoding import DECODERS, NATIVE_SYNTAXES

_CAPTURE_CLASSES = (uid.SecondaryCaptureImageStorage, uid.MultiFrameTrueColorSecondaryCaptureImageStorage)
_RADIOGRAPH_CLASSES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
)
_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_LABEL_MAP_SEGMENTATION_CLASS = uid.UID("1.2.840.10008.5.1.4.1.1.66.7")
_SOP_CLASSES_BY_MODALITY = {
    "CT": (*_CT_CLASSES, *_CAPTURE_CLASSES),
    **dict.fromkeys(("CR", "DX", "RG"), (*_RADIOGRAPH_CLASSES, *_CAPTURE_CLASSES)),
    "SEG": (uid.SegmentationStorage, _LABEL_MAP_SEGMENTATION_CLASS),
    "RTSTRUCT": (uid.RTStructureSetStorage,),
    **dict.fromkeys(("OT", "SC", ""), (*_CAPTURE_CLASSES, uid.CTImageStorage, *_RADIOGRAPH_CLASSES[:2])),
}
"""The typical SOP classes of each modality. 128 presentation contexts are too few for all classes in all syntaxes."""
_UNCOMPRESSED_SYNTAXES: list[str] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_SYNTAX_PROPOSALS = [_UNCOMPRESSED_SYNTAXES, *([syntax] for syntax in DECODERS if syntax not in NATIVE_SYNTAXES)]
"""A separate context for each compressed syntax lets the server send instances without transcoding them."""
_RESULT_CLASSES = (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage, uid.SegmentationStorage)
_STATUS_OUT_OF_RESOURCES = 0xA700
_MOVE_FAILURE_STATUSES = (0xA702, 0xC000)


def build_storage_contexts(modality: str) -> list[PresentationContext]:
    """Return the storage contexts of a C-GET: every class uncompressed, and those of `modality` in every syntax."""
    sop_classes = dict.fromkeys(sop_class for classes in _SOP_CLASSES_BY_MODALITY.values() for sop_class in classes)
    contexts = []
    for sop_class in sop_classes:
        proposals = _SYNTAX_PROPOSALS if sop_class in _SOP_CLASSES_BY_MODALITY[modality] else [_UNCOMPRESSED_SYNTAXES]
        contexts += [build_context(sop_class, syntaxes) for syntaxes in proposals]
    return contexts


def _build_identifier(level: str, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        identifier.add(DataElement(keyword, dictionary_VR(keyword), value or None, validation_mode=config.IGNORE))
    set_character_set(identifier)
    return identifier


def _get_final_status(responses: Iterator[tuple[Dataset, Dataset | None]]) -> int | None:
    return [response.get("Status") for response, _ in responses][-1]


class DimseConnection(AssociationConnection):
    """A client for a server that uses DIMSE services."""

    def verify_connection(self) -> None:
        with self._open_association([build_context(Verification)], has_patient_data=False) as association:
            self._validate_status(association.send_c_echo(), "the connection test")

    def probe_services(self) -> list[Service]:
        server = self.server
        contexts = [build_context(sop_class) for sop_class in (Verification, Find, Get, Move, *_RESULT_CLASSES)]
        find_status = None
        move_status: int | None = STATUS_UNKNOWN_DESTINATION
        with self._open_association(contexts, has_patient_data=False) as association:
            self._validate_status(association.send_c_echo(), "the connection test")
            accepted_classes = get_accepted_sop_classes(association)
            # Many servers accept a context and then refuse the calling AE title, so request a nonexistent study.
            identifier = _build_identifier("STUDY", {"StudyInstanceUID": uid.generate_uid(None)})
            if Find in accepted_classes and association.is_established:
                find_status = _get_final_status(association.send_c_find(identifier, Find))
            if Move in accepted_classes and association.is_established:
                move_status = _get_final_status(association.send_c_move(identifier, server.own_ae_title, Move))

        can_find = find_status == STATUS_SUCCESS
        can_get = Get in accepted_classes
        can_move = Move in accepted_classes
        can_store = accepted_classes >= set(_RESULT_CLASSES)
        advice_prefix = f"Ask its administrator to let the AE title {server.own_ae_title}"
        find_advice = "" if can_find else f"{advice_prefix} query in the Study Root model."
        store_advice = (
            f"{advice_prefix} store SR, SEG and Secondary Capture." if server.may_send and not can_store else ""
        )
        move_advice = []
        if server.move_port or not can_get:
            if not can_move:
                move_advice.append(f"{advice_prefix} use C-GET or C-MOVE, or ask for its DICOMweb URL.")
            if can_move and not server.move_port:
                move_advice.append("To retrieve, enter a C-MOVE port here.")
            if can_move and move_status == STATUS_UNKNOWN_DESTINATION:
                move_advice.append(self._format_registration_advice())
        return [
            Service("Search (C-FIND)", can_find, find_advice),
            Service("Retrieval by C-GET", can_get),
            Service("Retrieval by C-MOVE", can_move, " ".join(move_advice)),
            Service("Storing results", can_store, store_advice),
        ]

    def find_matches(self, level: str, keys: dict[str, str]) -> Iterator[Dataset]:
        with self._open_association([build_context(Find)]) as association:
            for response, match in association.send_c_find(_build_identifier(level, keys), Find):
                if self._validate_status(response, "the search") != STATUS_SUCCESS and match is not None:
                    yield match

    def retrieve_series(
        self,
        study_uid: str,
        series_uid: str,
        modality: str,
        on_instance: InstanceHandler,
        on_progress: Callable[[], None],
    ) -> bool:
        server = self.server
        identifier = _build_identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
        handler_errors: list[InputError] = []

        def handle_store(event: evt.Event) -> int:
            try:
                on_instance(event.dataset, event.encoded_dataset())
            except InputError as error:
                handler_errors.append(error)
                return _STATUS_OUT_OF_RESOURCES
            return STATUS_SUCCESS

        with ExitStack() as exit_stack:
            if server.move_port:
                association = exit_stack.enter_context(self._open_association([build_context(Move)]))
                tls_context = self._create_receiver_tls_context()
                exit_stack.enter_context(serve_storage(server, association, handle_store, tls_context))
                responses = association.send_c_move(identifier, server.own_ae_title, Move)
            else:
                storage_contexts = build_storage_contexts(modality)
                sop_classes = dict.fromkeys(str(context.abstract_syntax) for context in storage_contexts)
                association = exit_stack.enter_context(
                    self._open_association(
                        [build_context(Get), *storage_contexts],
                        ext_neg=[build_role(sop_class, scp_role=True) for sop_class in sop_classes],
                        evt_handlers=[(evt.EVT_C_STORE, handle_store)],
                    )
                )
                responses = association.send_c_get(identifier, Get)
            for response, _ in responses:
                on_progress()
                if handler_errors:
                    raise handler_errors[0]
                is_move_failure = server.move_port and response.get("Status") in _MOVE_FAILURE_STATUSES
                if is_move_failure and not response.get("NumberOfCompletedSuboperations"):
                    raise InputError(
                        f"{server.name} could not send to port {server.move_port} of this machine: check the "
                        f"firewall, and the address that it has registered for {server.own_ae_title}."
                    )
                self._validate_status(response, "the retrieval")
        return not (response.get("NumberOfFailedSuboperations") or response.get("NumberOfRemainingSuboperations"))

    def _create_receiver_tls_context(self) -> ssl.SSLContext | None:
        """Return the TLS context for the inbound association of a C-MOVE, which requires `server.certificate`."""
        if self.encrypted and self.server.certificate:
            return self._create_tls_context(ssl.Purpose.CLIENT_AUTH)
        if not self.server.allow_unencrypted:
            raise InputError(
                f"C-MOVE from {self.server.name} would be unencrypted: specify this machine's certificate, or allow "
                "unencrypted connections."
            )
        return None

    def store_instances(self, datasets: Sequence[Dataset]) -> None:
        sop_classes = dict.fromkeys(dataset.SOPClassUID for dataset in datasets)
        contexts = [build_context(sop_class, _UNCOMPRESSED_SYNTAXES) for sop_class in sop_classes]
        with self._open_association(contexts) as association:
            if rejected_classes := sop_classes.keys() - get_accepted_sop_classes(association):
                class_name = min(rejected_classes).name
                raise InputError(f"{self.server.name} does not accept {class_name}, so nothing was sent.")
            for index, dataset in enumerate(datasets):
                response = association.send_c_store(dataset) if association.is_established else Dataset()
                self._validate_status(response, f"result {index + 1} of {len(datasets)}")
