"""Converting, once, the files that cannot be read by byte range into one that can."""

import hashlib
import os

from maskwright import storage
from maskwright.console import progress_bar, say
from maskwright.text import formats
from maskwright.text.remarks import Damage
from maskwright.text.settings import CorpusSettings

_VERSION = 1  # of what conversion makes of a file


def converted(paths: list[str], settings: CorpusSettings, remarks: Damage) -> tuple[str, int]:
    """A UTF-8 file with one document a line, and how many lines or rows it came from."""
    folder = settings.cache_dir or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "maskwright"
    )
    if not storage.is_remote(folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)  # it holds the user's text
    stem = storage.join(folder, _name(paths, settings))
    text, record = f"{stem}.txt", f"{stem}.json"
    # Workers on one host, or with one home folder, all come here at once.
    with storage.locked(folder, wait=True):
        made = storage.read_json(record) if storage.exists(record) and storage.exists(text) else None
        if made is None or made["size"] != storage.size(text):
            say(f"Converting {len(paths):,} file(s) to plain text, once, in {text}")
            made = _convert(paths, settings, text)
            storage.write(record, storage.json_bytes(made))
    # What was said while converting holds for every run.
    for note in made["notes"]:
        remarks.note(note)
    remarks.places += made["places"]
    remarks.count += made["damaged"]
    return text, made["lines"]


def _convert(paths: list[str], settings: CorpusSettings, target: str) -> dict:
    remarks, lines = Damage(), 0
    with storage.creating(target) as file, progress_bar(desc="Converting", unit="B", unit_scale=True) as bar:
        for path in paths:
            for part, count in formats.as_plain_text(path, settings, remarks):
                file.write(data := part.encode())
                bar.update(len(data))
                lines += count
    found = {"notes": remarks.notes, "places": remarks.places, "damaged": remarks.count}
    return found | {"lines": lines, "size": storage.size(target)}


def _name(paths: list[str], settings: CorpusSettings) -> str:
    options = (settings.text_column, settings.documents, settings.encoding, settings.header, settings.sheet)
    digest = hashlib.sha256(repr((_VERSION, options)).encode())
    for path in paths:
        size = storage.size(path)
        # Some file systems have no dates. An archive's last bytes hold a checksum.
        digest.update(repr((path, size, storage.modified(path), storage.read(path, max(0, size - 256)))).encode())
    return digest.hexdigest()[:24]
