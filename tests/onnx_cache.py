"""A cache of ONNX Runtime's CPU outputs, since many tests run the same network on the same phantom.

The key covers the graph, its weights, the inputs and the output names, so each distinct call still runs once.
"""

import pickle
import uuid
from contextlib import suppress
from functools import partial, wraps

import xxhash

from ctviewer.inference.backends.onnx_runtime import VerifiedOnnxSession
from ctviewer.services.worker_process import WorkerProcess

MAX_ENTRY_BYTES = 2**20


def hash_arrays(prefix, arrays):
    """Return a digest of the bytes `prefix` and of the name, type, shape and values of each of `arrays`."""
    digest = xxhash.xxh3_128(prefix)
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


class CachedSession:
    """Wraps the ONNX Runtime `session` of `graph`. Its entries are files in `directory`, which processes share."""

    def __init__(self, session, graph, directory):
        self._session = session
        self._graph_digest = hash_arrays(graph.content, graph.weights)
        self._directory = directory

    def run(self, output_names, inputs):
        path = self._directory / hash_arrays(f"{self._graph_digest} {output_names}".encode(), inputs)
        if path.exists():
            return pickle.loads(path.read_bytes())
        outputs = self._session.run(output_names, inputs)
        if sum(output.nbytes for output in outputs) <= MAX_ENTRY_BYTES:
            # A worker process can be killed during the write. Windows cannot replace an entry that is being read.
            temporary_path = self._directory / uuid.uuid4().hex
            temporary_path.write_bytes(pickle.dumps(outputs))
            with suppress(FileExistsError):
                temporary_path.rename(path)
        return outputs


def install_output_cache(set_attribute, directory):
    """Patch CPU sessions with `set_attribute`, here and in worker processes, to cache their outputs in `directory`.

    The reference check of each new session is not cached.
    """
    initialize_session = VerifiedOnnxSession.__init__
    initialize_process = WorkerProcess.__init__

    @wraps(initialize_session)
    def initialize_cached_session(session, graph, device=None):
        initialize_session(session, graph, device)
        if device is None:
            session._session = CachedSession(session._session, graph, directory)

    def initialize_cached_process(process, initializer=None):
        initialize_process(process, partial(_initialize_worker, directory, initializer))

    set_attribute(VerifiedOnnxSession, "__init__", initialize_cached_session)
    set_attribute(WorkerProcess, "__init__", initialize_cached_process)


def _initialize_worker(directory, initializer):
    install_output_cache(setattr, directory)
    if initializer:
        initializer()
