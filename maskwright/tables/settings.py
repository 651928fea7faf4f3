"""The flags that say how files are read."""

import io

from maskwright.errors import UserError
from maskwright.flags import Settings, Topic, flag

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}


class Reading(Settings):
    """These may all change when a run resumes, since a run is tied only to the text that comes out."""

    encoding: str | None = flag(
        None, "The encoding of text files, such as cp1250. Default: detected.", free=True, topic=Topic.FORMATS
    )
    header: bool | None = flag(
        None, "Whether a table starts with column names. Default: judged from its first row.", free=True
    )
    delimiter: str | None = flag(
        None, "The character between a table's fields, or `tab`. Default: detected.", free=True, literal=True
    )
    quote: str | None = flag(
        None, "The character around a field that holds the delimiter, or `none`. Default: a double quote.", free=True
    )
    sheet: str | None = flag(
        None, "The name of a workbook's sheet. Default: the one with the columns.", free=True, literal=True
    )
    show_text: bool = flag(True, "false keeps your text out of every log and report.", free=True, topic=Topic.OUTPUT)

    @property
    def separator(self) -> str | None:
        return _SPELLED.get(self.delimiter or "", self.delimiter)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator and (len(self.separator) > 1 or self.separator in "\r\n"):
            raise UserError(f"--delimiter={self.delimiter}: it must be one character, or `tab`.")
        taken = f" \r\n{self.separator or ','}"
        if self.quote and self.quote != "none" and (len(self.quote) > 1 or self.quote in taken):
            raise UserError(f"--quote={self.quote}: it must be one character that is not the delimiter, or `none`.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"--encoding={self.encoding} is not known. Give a name such as utf-8 or cp1252.") from None
