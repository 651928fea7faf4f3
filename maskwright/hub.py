"""A model or tokenizer named by a folder or by its name on the Hugging Face Hub."""

import dataclasses
import logging
import os
import re
from typing import Any

from maskwright import storage
from maskwright.errors import UserError

_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")


@dataclasses.dataclass(frozen=True)
class Source:
    flag: str  # what the user wrote, such as `--tokenizer=vocab/`, for messages
    location: str
    on_hub: bool = False
    revision: str | None = None

    @classmethod
    def named(cls, flag: str, value: str) -> "Source":
        given, path = f"--{flag}={value}", os.path.expanduser(value)
        if storage.is_folder(path):
            return cls(given, path)
        if storage.exists(path):
            raise UserError(f"{given} is a file. Give the folder that holds it.")
        match = _HUB_NAME.fullmatch(value)
        if not match or value.endswith((".txt", ".json")) or storage.is_folder(value.partition("/")[0]):
            raise UserError(f"{given}: there is no such file or folder. Check the path.")
        return cls(given, match["name"], on_hub=True, revision=match["revision"])

    def find(self, name: str) -> str | None:
        """The path of one of its files, downloaded if need be, or None if it has no such file."""
        if self.on_hub:
            return self._download(name)
        path = storage.join(self.location, name)
        return path if storage.exists(path) else None

    def json(self, name: str) -> dict[str, Any]:
        path = self.find(name)
        return storage.read_json(path) if path else {}

    def _download(self, name: str) -> str | None:
        from huggingface_hub import errors, hf_hub_download

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            return hf_hub_download(self.location, name, revision=self.revision)
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.RevisionNotFoundError:
            raise UserError(f"{self.flag}: the model has no such revision. Check what follows the @.") from None
        except (errors.HfHubHTTPError, errors.HFValidationError):
            raise UserError(
                f"{self.flag} is neither a folder nor a model that the Hub will serve. "
                "Check the spelling; for a private or gated model, run `hf auth login` first."
            ) from None
        except errors.LocalEntryNotFoundError:
            if self._known_to_lack(name):
                return None
            raise UserError(
                f"{self.flag} is not a folder, and the Hub cannot be reached or does not serve it. Check the spelling "
                f"and the network, or run `hf download {self.location} --local-dir DIR` elsewhere and give that folder."
            ) from None

    def _known_to_lack(self, name: str) -> bool:
        """The cache remembers missing files too, so a model that was used once works offline."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.location, name, revision=self.revision) is not None
