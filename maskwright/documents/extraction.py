"""Reading many documents side by side. Each result is kept under a hash of its file, so no file is read twice."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import multiprocessing
import os
import posixpath
import queue
import signal
import subprocess
import sys
import threading
import urllib.parse
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from maskwright import storage
from maskwright.console import progress_bar
from maskwright.documents import kinds, worker
from maskwright.documents.account import Account
from maskwright.documents.formats import Format
from maskwright.documents.paragraphs import Paragraph
from maskwright.errors import UserError
from maskwright.hardware import cpu
from maskwright.storage.text_file import Truncated, decompressed

LARGEST = 200_000_000  # bytes of one file
MOST_SECONDS = 60.0  # of the processor's time, for one file
VERSION = 1  # Raise this to have every document read again.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGTRAP, signal.SIGFPE)


class Extraction:
    """Takes a flag's files one by one, and then gives the paragraphs of those that are documents."""

    def __init__(self, folder: str, encoding: str | None, files: int | None = None) -> None:
        self._folder, self._encoding, self.account = folder, encoding, Account()
        cores = cpu.cores()
        self._readers: queue.LifoQueue[_Reader] = queue.LifoQueue()  # The last to be used is warm.
        self._exit, self._ahead = contextlib.ExitStack(), 4 * cores
        self._threads = self._exit.enter_context(ThreadPoolExecutor(2 * cores))  # Some wait for a disk or a bucket.
        for _ in range(cores):
            self._readers.put(self._exit.enter_context(contextlib.closing(_Reader())))
        self._bar = self._exit.enter_context(progress_bar(desc="Reading", total=files, unit="file", delay=1))
        self._waiting: collections.deque[tuple[str, Format, Future[tuple[str, dict[str, Any]]]]] = collections.deque()
        self._writing = threading.Lock()
        self._kept: dict[str, str] = {}  # For each document that has text, the file that holds it.
        self._pictures: list[str] = []
        self._shown: set[str] = set()  # the names of the pictures that documents show

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._exit.__exit__(*failure)

    def add(self, path: str, kind: Format | str | None) -> None:
        """Start to read a document, or count any other file. `kind` is as `kinds.kind_of` gives it."""
        if isinstance(kind, Format) and not kinds.is_lock(path):
            # An archive's member is there only until the next is asked for.
            data = _bytes_of(path) if storage.is_stand_in(path) else None
            self._waiting.append((path, kind, self._threads.submit(self._extracted, path, kind, data)))
            self._collect(self._ahead)
            return
        if kind == kinds.PICTURE:
            self._pictures.append(path)
        elif isinstance(kind, str):
            self.account.skip(path, kind, is_loss=kind != kinds.PAGE_PART)
        elif not kind:
            self.account.count_text(storage.size(path))
        self._bar.update()

    def finish(self) -> None:
        """Wait for all documents, and complete the account."""
        self._collect(0)
        for path in self._pictures:
            self.account.skip(path, kinds.PICTURE, is_loss=posixpath.basename(path) not in self._shown)
        self._exit.close()

    @property
    def paths(self) -> list[str]:
        """The documents that have text, in the order in which they came."""
        return list(self._kept)

    def paragraphs(self, path: str) -> list[Paragraph]:
        """Return a document's paragraphs, or none for any other file."""
        found = storage.read_json(self._kept[path])["paragraphs"] if path in self._kept else []
        return [Paragraph(*one) for one in found]

    def _collect(self, left: int) -> None:
        while len(self._waiting) > left:
            path, format, future = self._waiting.popleft()
            kept, answer = future.result()
            if problem := answer.get("problem"):
                self.account.skip(path, problem)
            else:
                self._kept[path] = kept
                self.account.count_document(path, format, answer)
                self._shown.update(urllib.parse.unquote(one).split("?")[0].split("/")[-1] for one in answer["links"])
            self._bar.update()

    def _extracted(self, path: str, format: Format, data: bytes | None) -> tuple[str, dict[str, Any]]:
        """Return where a document's text is kept, and what the worker said of it."""
        data = _bytes_of(path) if data is None else data
        if len(data) > LARGEST:
            return "", {"problem": f"it is over {LARGEST // 10**6} MB. Split it"}
        request = json.dumps([format.module, self._encoding if format.is_text else None, MOST_SECONDS]).encode()
        digest = hashlib.sha256(b"%d%s" % (VERSION, request))
        digest.update(data)
        kept = storage.join(self._folder, f"{digest.hexdigest()[:32]}.json")
        with contextlib.suppress(FileNotFoundError, storage.InvalidJson):
            return kept, storage.read_json(kept)
        reader = self._readers.get()
        try:
            answer = reader.answer(request, data)
        finally:
            self._readers.put(reader)
        with self._writing:  # Two copies of a file may be read at once.
            storage.write(kept, answer)
        return kept, json.loads(answer)


def _bytes_of(path: str) -> bytes:
    """Return a file's content, or just over `LARGEST` bytes of it, or none if its compression is damaged."""
    if storage.size(path) > LARGEST:
        return bytes(LARGEST + 1)  # These zeros take no memory.
    with contextlib.suppress(Truncated), decompressed(path) as file:
        return file.read(LARGEST + 1)
    return b""


@dataclasses.dataclass
class _Reader:
    """One worker process, which is started when it is needed."""

    process: subprocess.Popen[bytes] | None = None
    connection: Any = None

    def answer(self, request: bytes, data: bytes) -> bytes:
        process = self.process = self.process or self._started()
        try:
            self.connection.send_bytes(request)
            self.connection.send_bytes(data)
            return self.connection.recv_bytes()
        except (EOFError, OSError):
            self.process, status = None, process.wait()
            self.connection.close()
        if -status not in (signal.SIGPROF, *_CRASHES):  # The file is not to blame, so nothing may be kept.
            raise UserError(
                f"The process that reads documents ended with status {status}. Check the installation with "
                "`make install`, and the free memory. The same command goes on where it stopped."
            )
        slow = f"it takes over {MOST_SECONDS:g} seconds to read. Split it, or save it anew"
        return json.dumps({"problem": slow if -status == signal.SIGPROF else worker.DAMAGED}).encode()

    def _started(self) -> subprocess.Popen[bytes]:
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:  # In a session of its own, Ctrl-C does not reach it. It ends when its connection closes.
            return subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def close(self) -> None:
        if process := self.process:
            process.kill()
            process.wait()
