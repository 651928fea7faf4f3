"""The process in which documents are read. A file that crashes a parser, or keeps it busy, ends only this process."""

import contextlib
import dataclasses
import importlib
import json
import resource
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from maskwright.documents.formats import FORMATS, Format
from maskwright.documents.paragraphs import Unreadable
from maskwright.storage.text_file import decoded

MOST_MEMORY = 4 << 30  # bytes
DAMAGED = "it is damaged. Copy it again, or save it anew"


def serve(connection: Connection) -> None:
    """Answer each request and the file that follows it, until the other end closes."""
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must not leave the user's text in a dump.
    with contextlib.suppress(EOFError, OSError):
        while True:
            module, encoding, seconds = json.loads(connection.recv_bytes())
            format = next(one for one in FORMATS if one.module == module)
            connection.send_bytes(json.dumps(_answer(format, connection.recv_bytes(), encoding, seconds)).encode())


def _answer(format: Format, data: bytes, encoding: str | None, seconds: float) -> dict[str, Any]:
    reader = importlib.import_module(f"maskwright.documents.formats.{format.module}")
    # The signal ends the process even within native code. It counts the processor's time, so a busy or a sleeping
    # machine skips no other files than an idle one.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        source, guess = decoded(data, encoding) if format.is_text else (data, None)
        if not (contents := reader.read(source)).paragraphs:
            raise Unreadable("it has no text. If it is a picture, run OCR on it")
        return dataclasses.asdict(contents) | {"guessed_encoding": guess}
    except Unreadable as error:
        return {"problem": str(error)}
    except MemoryError:
        return {"problem": f"it needs over {MOST_MEMORY >> 30} GB of memory. Split it"}
    except Exception:  # Each parser has errors of its own.
        return {"problem": DAMAGED}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
