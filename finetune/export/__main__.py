"""`python -m finetune.export`."""

from finetune.export import COMMAND

COMMAND.main()
