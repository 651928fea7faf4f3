"""SQuAD's JSON (Rajpurkar et al. 2016), as a table with a row for each question."""

import functools
import json
import re
from collections.abc import Mapping

from maskwright.errors import UserError
from maskwright.storage.damage import StrictErrors
from maskwright.storage.text_file import UNDECODED, TextFile
from maskwright.tables.formats.format import Contents, Format, as_text
from maskwright.tables.formats.json_lines import whole_text

NAMES = ["id", "title", "question", "context", "answers"]


class Squad(Format):
    file: TextFile
    is_text, flags = True, ("encoding",)

    def recognized(self) -> bool:
        head = self.file.head
        return head.lstrip().startswith("{") and all(
            re.search(rf'(?<!\\)"{key}"\s*:\s*\[', head) for key in ("data", "paragraphs")
        )

    def file_of(self, line: int) -> str:
        return f"{self.path}, question {self._rows[line - 1][0] or line}"

    def read(self, wanted: Mapping[str, str], header: bool, every_field: bool, errors: StrictErrors) -> Contents:
        return NAMES, enumerate(self._rows, 1)

    @functools.cached_property
    def _rows(self) -> list[list[str]]:
        if UNDECODED.search(text := whole_text(self.file)):
            raise UserError(f"{self.path}: {self.file.undecoded}.")
        rows = []
        try:
            for article in json.loads(text, strict=False)["data"]:
                for paragraph in article["paragraphs"]:
                    place = as_text(article.get("title")), as_text(paragraph["context"])
                    for one in paragraph["qas"]:
                        answers = as_text([] if one.get("is_impossible") is True else one.get("answers"))
                        rows.append([as_text(one.get("id")), place[0], as_text(one["question"]), place[1], answers])
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.path} is broken or cut-off JSON ({error}). Fix it, or copy it again.") from None
        except (KeyError, TypeError, AttributeError):
            raise UserError(
                f"{self.path}, after question {len(rows):,}: this is not SQuAD's layout. Each paragraph needs a "
                "context and qas, and each of those a question."
            ) from None
        return rows
